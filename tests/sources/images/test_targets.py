"""Masks and boxes go through the window of their image, and back to the file."""

import json
import pickle

import keras
import numpy as np
import pytest
from PIL import Image
from scipy import stats

import keras_gpu_sources as kgs
from keras_gpu_sources.devices.base import DeviceName
from keras_gpu_sources.feed.steps import ReadOptions
from keras_gpu_sources.handover.base import Placement, Replica
from keras_gpu_sources.sources.source import reader_of
from tests.sources.helpers import host
from tests.sources.images.pictures import (
    each_decoder,
    exif,
    noise,
    one_pass,
    picture,
    saved,
    source_of,
)

SIZE = (24, 32)
CROPS = {
    "stretched": lambda: None,
    "center": lambda: "center",
    "letterbox": lambda: "letterbox",
    "resized": lambda: kgs.layers.RandomResizedCrop(*SIZE),
    "scaled": lambda: kgs.layers.RandomScaledCrop(*SIZE, mask_fill_value=255),
}
# Pillow's names for what stores an upright image so that each EXIF orientation turns it back.
STORED = (None, "FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM")
STORED += ("TRANSPOSE", "ROTATE_90", "TRANSVERSE", "ROTATE_270")


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """A white rectangle of class 7 in each of eight images, one for each orientation."""
    folder, rng, boxes = tmp_path_factory.mktemp("scenes"), np.random.default_rng(0), []
    for number, way in enumerate(STORED):
        width, height = rng.integers(40, 130, 2)
        left, top = rng.integers(2, 15, 2)
        ids = np.zeros((height, width), "uint8")
        ids[top : height * 2 // 3, left : width * 2 // 3] = 1
        image = Image.fromarray(255 * ids)
        image = image.transpose(Image.Transpose[way]) if way else image
        saved(image, folder / f"images/{number}.png", exif=exif(number + 1))
        saved(Image.fromarray(7 * ids), folder / f"masks/{number}.tif")
        boxes.append({"boxes": [[left, top, width * 2 // 3, height * 2 // 3]], "labels": [2]})
    return {"files": folder / "images", "masks": folder / "masks", "boxes": boxes}


def of_scenes(scenes, crop, **options):
    return source_of(**{**scenes, "image_size": SIZE, "crop": CROPS[crop](), "seed": 0, **options})


@pytest.mark.once
@each_decoder
@pytest.mark.parametrize("crop", CROPS)
def test_masks_and_boxes_lie_on_their_objects(scenes, crop, decoder):
    source, shown = of_scenes(scenes, crop, decoder=decoder), 0
    for _ in range(4):
        x, y = one_pass(source)
        masks, boxes = y["segmentation_masks"], y["bounding_boxes"]
        assert masks.dtype == boxes["labels"].dtype == np.int32
        assert set(masks.flat) == ({0, 7, 255} if crop == "scaled" else {0, 7})
        # A corner pixel of the object has a quarter of its light or more.
        assert x[masks == 7].min() > 50 and x[masks != 7].max() < 150
        for mask, (box,), (label,) in zip(masks, boxes["boxes"], boxes["labels"], strict=True):
            rows, columns = np.nonzero(mask == 7)
            if len(rows):
                extent = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
                assert label == 2 and np.abs(box - extent).max() <= 0.501
                shown += 1
            else:
                assert (box[2:] - box[:2]).min() < 1 and (label == 2) == box.any()
    assert shown > 20


@pytest.mark.once
@pytest.mark.parametrize("box_format", ["xyxy", "center_yxhw", "rel_xywh"])
@pytest.mark.parametrize("crop", ["stretched", "letterbox"])
def test_boxes_find_their_way_back_to_the_files(scenes, crop, box_format):
    def converted(boxes, target, height=None, width=None):
        convert = keras.utils.bounding_boxes.convert_format
        return host(convert(np.float32(boxes), "xyxy", target, height=height, width=width))

    given = np.float32([entry["boxes"] for entry in scenes["boxes"]])
    in_output = one_pass(of_scenes(scenes, crop, masks=None))[1]["boxes"]
    source = of_scenes(
        scenes, crop, masks=None, boxes=None, labels=None, bounding_box_format=box_format
    )
    predicted = {"boxes": converted(in_output, box_format, *SIZE), "scores": 1}
    found = source.to_file_coordinates(predicted)
    expected = converted(given, box_format.removeprefix("rel_"))
    np.testing.assert_allclose(found["boxes"], expected, atol=1e-3)
    assert source.to_file_coordinates([[]] * 8)[0].shape == (0, 4) and found["scores"] == 1
    with pytest.raises(ValueError, match="windows are random"):
        of_scenes(scenes, "scaled").to_file_coordinates(in_output)


@pytest.mark.once
def test_scaled_windows_follow_the_layers_law(tmp_path):
    layer = kgs.layers.RandomScaledCrop(16, 16, seed=0, bounding_box_format="xyxy")
    entry, count = {"boxes": np.float32([[14, 5, 22, 9]]), "labels": np.int32([0])}, 500
    paths = [saved(noise(36, 14), tmp_path / "a.png")] * count
    source = source_of(paths, boxes=[entry] * count, crop=layer, image_size=16, batch_size=count)
    data = {"images": np.zeros((14, 36, 1), "float32"), "bounding_boxes": entry}
    theirs = layer(keras.tree.map_structure(lambda x: np.stack([x] * count), data))
    ours, theirs = (host(y["boxes"])[:, 0] for y in (source[0][1], theirs["bounding_boxes"]))
    for measure in (*np.eye(4), [0, -1, 0, 1]):
        assert stats.ks_2samp(ours @ measure, theirs @ measure).pvalue > 0.001


@pytest.mark.parametrize("crop", ["stretched", "center", "letterbox", "scaled"])
def test_the_served_layer_gives_validations_pixels(tmp_path, crop):
    paths = [saved(noise(*size), tmp_path / f"{size}.png") for size in ((91, 40), (13, 19))] * 2
    layer = (
        kgs.layers.RandomScaledCrop(*SIZE, fill_value=114) if crop == "scaled" else CROPS[crop]()
    )
    options = {"labels": None, "validation_split": 0.5, "subset": "both", "image_size": SIZE}
    training, _ = source_of(paths, crop=layer, **options)
    if crop == "scaled":
        layer.p = 0
    expected = one_pass(source_of(paths[:2], labels=None, image_size=SIZE, crop=layer))
    for path, pixels in zip(paths, expected, strict=False):
        found = training.resizing()(np.asarray(Image.open(path))[None], training=True)
        assert np.abs(host(found)[0] - pixels).max() <= 1.01


@pytest.mark.once
def test_replay_a_cache_and_a_preview(scenes):
    source = of_scenes(scenes, "scaled", shuffle=True, workers=3)
    other = pickle.loads(pickle.dumps(of_scenes(scenes, "scaled", shuffle=True, workers=1)))
    np.testing.assert_equal(host(source.at(5)), host(other.at(5)))
    with pytest.raises(ValueError, match="one draw of the random crop"):
        source.cache()
    fixed = of_scenes(scenes, "letterbox")
    np.testing.assert_equal(one_pass(fixed.cache(verbose=False)), one_pass(fixed))
    figure = kgs.preview(source, kgs.layers.RandomFlip(), count=4)
    assert len(figure.axes) == 8 and any(ax.patches for ax in figure.axes)


@pytest.mark.once
def test_replicas_make_the_targets_that_one_device_would(scenes):
    source = of_scenes(scenes, "scaled", shuffle=True)
    placements = [Placement((Replica(DeviceName("cpu"), share),), shares=2) for share in (0, 1)]
    halves = [reader_of(source).read(range(2), ReadOptions(each, 0)) for each in placements]
    joined = one_pass(part for step in zip(*halves, strict=True) for part in step)
    np.testing.assert_equal(joined, one_pass(source))


def test_a_batch_trains_through_augmented(scenes):
    class Model(keras.Sequential):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            """The light outside the objects, and how far a box's centre is from the mask's."""
            ops, boxes = keras.ops, y["bounding_boxes"]["boxes"][:, 0]
            inside = ops.cast(y["segmentation_masks"] == 7, "float32")
            across = ops.sum(inside * np.arange(0.5, 32, dtype="f4"), (1, 2)) / ops.sum(
                inside, (1, 2)
            )
            away = ops.max(ops.abs(across - (boxes[:, 0] + boxes[:, 2]) / 2))
            return away + ops.mean(x[..., 0] * (1 - inside)) / 20 + 0 * ops.mean(y_pred)

    def fit(box_format):
        targets = {key: key for key in ("segmentation_masks", "bounding_boxes")}
        model = Model([keras.Input((*SIZE, 3)), keras.layers.Dense(1)])
        flip = kgs.layers.RandomFlip(seed=0)
        trainer = kgs.Augmented(model, flip, targets, bounding_box_format=box_format)
        trainer.compile("sgd")
        return trainer.fit(of_scenes(scenes, "letterbox"), epochs=2, verbose=0).history["loss"]

    assert 0 < max(fit("xyxy")) < 0.8
    with pytest.raises(ValueError, match=r"gives boxes as 'xyxy'.*'xywh'"):
        fit("xywh")


IDS = np.uint8([[0, 1, 2], [255, 1, 0]])


def palette():
    image = Image.fromarray(IDS).convert("P")
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768, "uint8").tobytes())
    return image


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "mask", "expected"),
    [
        ("a.png", palette(), IDS),
        ("a.tif", palette(), IDS),
        ("a.png", Image.fromarray(IDS.astype("uint16") * 200), IDS.astype(int) * 200),
        ("a.tif", Image.fromarray(IDS.astype("int32") - 1), IDS.astype(int) - 1),
        ("a.png", Image.fromarray(IDS > 0), IDS > 0),
        ("a.BMP", Image.fromarray(IDS).convert("RGB"), IDS),
        ("a.png", Image.fromarray(IDS).convert("RGBA"), IDS),
    ],
)
def test_each_kind_of_mask(tmp_path, name, mask, expected):
    saved(picture(3, 2), tmp_path / "images/city/a.jpg")
    saved(mask, tmp_path / "masks/city" / name)
    saved(mask.rotate(180), tmp_path / "masks/town" / name)
    source = source_of(tmp_path / "images", masks=tmp_path / "masks", image_size=(2, 3))
    np.testing.assert_array_equal(one_pass(source)[1][0], expected)


@pytest.mark.once
@pytest.mark.filterwarnings("ignore:Another image")
@pytest.mark.parametrize(
    ("name", "mask", "cause"),
    [
        ("b.png", Image.new("L", (2, 3)), "it has 2 x 3 pixels, and the image 3 x 2"),
        ("b.png", picture(3, 2), "it is in colours"),
        ("b.jpg", Image.fromarray(IDS), "it is a JPEG"),
        ("b.tif", Image.fromarray(IDS / np.float32(2)), "not all whole numbers"),
    ],
)
def test_a_bad_mask_is_named_or_skipped_with_its_image(tmp_path, name, mask, cause):
    images = [saved(picture(3, 2), tmp_path / f"{stem}.jpg") for stem in "ab"]
    saved(Image.fromarray(IDS), tmp_path / "masks/a.png")
    saved(mask, tmp_path / "masks" / name)
    options = {"masks": tmp_path / "masks", "image_size": (2, 3)}
    with pytest.raises(ValueError, match=rf"its mask '.*masks/{name}'.*{cause}.*b\.jpg"):
        one_pass(source_of(images, **options))
    assert (one_pass(source_of(images, on_error="skip", **options))[1] == IDS).all()


@pytest.mark.once
def test_masks_that_cannot_be_paired_are_refused_at_once(tmp_path):
    for name in ("images/a.jpg", "images/b.jpg", "masks/a.png"):
        saved(picture(), tmp_path / name)
    folders = {"files": tmp_path / "images", "masks": tmp_path / "masks"}
    with pytest.raises(ValueError, match=r"1 images, such as '.*b\.jpg', have no mask"):
        source_of(**folders)
    with pytest.raises(ValueError, match="would be its own mask"):
        source_of(tmp_path / "masks", masks=tmp_path / "masks")
    with pytest.raises(ValueError, match=r"one entry for each of the 2 files.*1 masks"):
        source_of(tmp_path / "images", masks=["a.png"])
    with pytest.raises(ValueError, match="leave out `labels`"):
        source_of(**folders, labels=[0, 1])
    saved(picture(), tmp_path / "masks/a.tif")
    with pytest.raises(ValueError, match=r"Both '.*a\.png' and '.*a\.tif' are named after"):
        source_of(**folders)


@pytest.fixture
def images(tmp_path):
    for name in "abc":
        saved(picture(40, 20), tmp_path / f"images/{name}.jpg")
    return tmp_path / "images"


EXPECTED = {
    "boxes": np.float32(
        [[[4, 2, 12, 8], [30, 10, 40, 20]], [[0] * 4] * 2, [[0, 0, 20, 5], [0] * 4]]
    ),
    "labels": np.int32([[1, 0], [-1, -1], [2, -1]]),
}


def coco(folder, change=lambda content: None):
    content = {
        "images": [
            {"id": n, "file_name": f"..\\data\\{name}.jpg", "width": 40, "height": 20}
            for n, name in ((7, "c"), (100, "a"), (9, "b"))
        ],
        "categories": [{"id": n, "name": name} for n, name in (("90", "z"), (2, "y"), (10.0, "x"))],
        "annotations": [
            {"id": 1, "image_id": 100, "category_id": 10, "bbox": [4, 2, 8, 6]},
            {"id": 2, "image_id": 7, "category_id": 90, "bbox": [0, 0, 20, 5], "iscrowd": 0},
            {"id": 3, "image_id": 9, "category_id": 2, "bbox": [1, 1, 5, 5], "iscrowd": 1},
            {"id": 4, "image_id": 100, "category_id": 2, "bbox": [30, 10, 11, 10.5]},
        ],
    }
    change(content)
    (path := folder.parent / "instances.json").write_text(json.dumps(content), "utf-8-sig")
    return path


def yolo(folder, last="2 .25 .125 0.5 0.25"):
    (labels := folder.parent / "labels").mkdir(exist_ok=True)
    (labels / "a.txt").write_bytes(
        b"\xef\xbb\xbf1  0.2 0.25\t0.2 0.3 \r\n\r\n 0.0 0.875 0.75 0.25 0.5"
    )
    (labels / "c.txt").write_text(last)
    (labels / "classes.txt").write_text("y\nx\nz\n\n")
    return labels


@pytest.mark.once
@pytest.mark.parametrize("annotate", [coco, yolo])
def test_annotations_as_people_keep_them(images, annotate):
    source = source_of(images, boxes=annotate(images), image_size=(20, 40))
    assert source.class_names == ["y", "x", "z"]
    keras.tree.map_structure(
        lambda found, expected: np.testing.assert_allclose(found, expected, atol=1e-5, strict=True),
        one_pass(source)[1],
        EXPECTED,
    )
    options = {"boxes": annotate(images), "image_size": (10, 10), "bounding_box_format": "rel_xywh"}
    y = one_pass(source_of([images / "c.jpg"], max_boxes=3, **options))[1]
    assert y["boxes"].tolist() == [[[0, 0, 0.5, 0.25], [0] * 4, [0] * 4]]
    with pytest.raises(ValueError, match=r"a\.jpg' has 2 boxes.*max_boxes=1"):
        source_of(images, max_boxes=1, **options)


@pytest.mark.once
def test_a_coco_file_picks_its_images_and_class_names_their_order(images):
    saved(picture(), images / "of another set.jpg")
    source = source_of(images, boxes=coco(images), class_names=list("xyz"))
    assert one_pass(source)[1]["labels"].tolist() == [[0, 1], [-1, -1], [2, -1]]
    halves = source_of(images, boxes=coco(images), validation_split=0.4, subset="both")
    for half in halves:
        rows = ["abc".index(path[-5]) for path in half.file_paths]
        np.testing.assert_array_equal(one_pass(half)[1]["labels"], EXPECTED["labels"][rows])


def second(**entries):
    return lambda content: content["annotations"][1].update(entries)


@pytest.mark.once
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (second(bbox=[3, 3, 0, 5]), r"annotation 2 in .*c\.jpg', has no area"),
        (second(bbox=[30, 3, 35, 5]), r"annotation 2 in .*c\.jpg', lies far outside"),
        (second(bbox=[1, 2, 3]), "annotation 2 is .*not four numbers"),
        (second(category_id=5), '"category_id" 5 of annotation 2 is not listed'),
        (second(image_id=5), '"image_id" 5 of annotation 2 is not listed'),
        (lambda content: content.pop("categories"), "lacks an entry 'categories'"),
        (lambda content: content["images"][0].update(file_name="d.jpg"), "not in the folder"),
        (lambda content: content["images"][0].update(id=9), 'an "id" of its own'),
    ],
)
def test_a_bad_coco_file_is_refused_at_once(images, change, message):
    with pytest.raises(ValueError, match=message):
        source_of(images, boxes=coco(images, change))


@pytest.mark.once
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 0.1 0.1 0.2 0.1 0.2 0.3", "is not a box"),
        ("0 0,5 0,5 0,1 0,1", "is not a box"),
        ("0 0.5 0.5 0 0.1", "has no area"),
        ("0 nan 0.5 0.1 0.1", "has no area"),
        ("0 20 10 8 8", "lies far outside"),
        ("3 0.5 0.5 0.1 0.1", "needs a whole number from 0 to 2"),
    ],
)
def test_a_bad_yolo_line_is_refused_at_once(images, line, cause):
    with pytest.raises(ValueError, match=rf"ine 2 of '.*c\.txt' {cause}"):
        source_of(images, boxes=yolo(images, f"\n{line}\n"))


@pytest.mark.once
def test_a_misnamed_yolo_file_does_not_pass_for_an_image_with_no_objects(images):
    ((labels := yolo(images)) / "c.txt").rename(labels / "C_1.txt")
    with pytest.raises(ValueError, match=r"C_1\.txt', have no image.*Mend the names"):
        source_of(images, boxes=labels)


@pytest.mark.once
def test_what_only_the_image_can_show_is_refused_as_it_is_read(images):
    saved(picture(40, 20), images / "c.jpg", exif=exif(6))
    with pytest.raises(
        ValueError, match=r"for 40 x 20 pixels, but it has 20 x 40 once EXIF.*c\.jpg"
    ):
        one_pass(source_of(images, boxes=coco(images)))
    boxes = [{"boxes": [], "labels": []}] * 2 + [{"boxes": [[1, 1, 39, 9]], "labels": [0]}]
    with pytest.raises(ValueError, match=r"lies far outside.*c\.jpg"):
        one_pass(source_of(images, boxes=boxes))
    with pytest.raises(ValueError, match=r"for '.*a\.jpg' needs \"boxes\" of the shape"):
        source_of(images, boxes=[{"boxes": [1, 2, 3, 4], "labels": [0]}] * 3)
