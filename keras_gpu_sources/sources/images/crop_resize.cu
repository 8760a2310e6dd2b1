// Cuts a window from each of several images, which differ in size, and resizes it.
// `with_nvimgcodec.py` launches this with a thread for each pixel of the output.

// Along one axis of an image, edge i of the output lies at start + i * step.
struct Axis {
    float start, step;
    int length;
    int first, end;  // of the image once it is padded to the window
};

// The same as `_JOB` in with_nvimgcodec.py.
struct Job {
    const unsigned char* pixels;  // rows of interleaved channels
    long long pitch;              // bytes from one row to the next
    Axis y, x;
    int channels, is_transposed;
    long long row;  // of the batch
};

// The pixels from `first` to `last` count for one pixel of the output, by a triangle about `centre`.
struct Span {
    int first, last;
    float centre, slope;

    __device__ Span(const Axis& axis, int index, bool is_nearest) {
        centre = axis.start + axis.step * (index + 0.5f);
        float reach = fmaxf(fabsf(axis.step), 1.0f);
        slope = is_nearest ? 0.0f : 1.0f / reach;
        float beyond = is_nearest ? 0.0f : reach - 0.5f;
        first = min(max((int)floorf(centre - beyond), axis.first), axis.end - 1);
        last = min(max((int)floorf(centre + beyond), axis.first), axis.end - 1);
    }

    __device__ float weight(int pixel) const {
        return fmaxf(1.0f - fabsf(pixel + 0.5f - centre) * slope, 0.0f);
    }
};

__global__ void crop_resize(unsigned char* out, const unsigned char* table, int count, int height,
                            int width, int channels, bool is_channels_first, bool is_nearest,
                            float fill) {
    long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    int area = height * width;
    if (thread >= (long long)count * area) return;
    const Job job = ((const Job*)table)[thread / area];
    int place = thread % area, down = place / width, across = place % width;
    Span y(job.y, job.is_transposed ? across : down, is_nearest);
    Span x(job.x, job.is_transposed ? down : across, is_nearest);

    // Loops over channels have a fixed length, so that the sums stay in registers.
    float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f}, total = 0.0f, outside = 0.0f;
    for (int i = y.first; i <= y.last; ++i) {
        float line_weight = y.weight(i);
        for (int j = x.first; j <= x.last; ++j) {
            float weight = line_weight * x.weight(j);
            total += weight;
            if (i < 0 || i >= job.y.length || j < 0 || j >= job.x.length) {
                outside += weight;
                continue;
            }
            const unsigned char* pixel = job.pixels + i * job.pitch + (long long)j * job.channels;
            for (int c = 0; c < 4; ++c) {
                // An image with no alpha is opaque.
                sums[c] += weight * (c < job.channels ? pixel[c] : 255);
            }
        }
    }
    unsigned char* image = out + job.row * area * channels;
    for (int c = 0; c < 4; ++c) {
        if (c < channels) {
            float value = (sums[c] + outside * fill) / total + 0.5f;
            image[is_channels_first ? c * area + place : place * channels + c] = (unsigned char)value;
        }
    }
}
