"""Two layers as a user writes them, with public names alone. Every contract test runs on them."""

import keras

import keras_gpu_sources as kgs


@keras.saving.register_keras_serializable("tests")
class RandomHaze(kgs.layers.PixelLayer):
    """Its argument is kept in another form and under another name, and must still be saved."""

    def __init__(self, percent, **kwargs):
        super().__init__(**kwargs)
        self.share = percent / 100

    def transform(self, images, draws):
        _, height, width, _ = keras.ops.shape(images)
        grain = draws.uniform(0, 255, shape=(height, width, 1))
        share = draws.uniform(self.share / 2, self.share)[:, None, None, None]
        images *= 1 - share
        return images + grain * share


@keras.saving.register_keras_serializable("tests")
class RandomSlide(kgs.layers.GeometricLayer):
    def __init__(self, pixels, stretch=0.2, **kwargs):
        super().__init__(**kwargs)
        self.pixels, self.stretch = pixels, stretch

    def matrix(self, draws, height, width):
        zoom = 1 + draws.uniform(-self.stretch, self.stretch)
        down = draws.integers(-self.pixels, self.pixels + 1)
        return [[zoom, 0, (1 - zoom) * width / 2], [0, 1, down], [0, 0, 1]]
