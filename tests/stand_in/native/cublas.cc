// As much of cuBLAS and cuBLASLt as a float32 Dense layer needs.
//
// Where the caller allows TF32, the factors are rounded to it, as an Ampere card's would be.
#include <bit>
#include <cstring>
#include <map>

#include "entry.h"
#include "graphs.h"
#include "memory.h"
#include "scheduler.h"

namespace {

// From cublas_api.h and cublasLt.h, which the CUDA extra does not bring.
constexpr int kFloat32 = 0, kTf32MathMode = 3, kTf32ComputeType = 77;
enum LayoutAttribute { kType, kRowMajor, kRows, kColumns, kLeading, kBatches, kStride };
enum ProductAttribute { kComputeType, kTransposeA = 3, kTransposeB, kEpilogue = 7, kBias };
enum Epilogue { kRelu = 2, kAddBias = 4 };
constexpr size_t kHeuristicSize = 96;

struct Matrix {
  u64 address;
  bool transposed;
  i64 leading, stride = 0;

  float& at(i64 batch, i64 row, i64 column) const {
    if (transposed) std::swap(row, column);
    return ((float*)bytes_at(address))[batch * stride + column * leading + row];
  }
};

// d = alpha a b + beta c + bias
struct Product {
  i64 rows, columns, depth, batches;
  float alpha, beta;
  Matrix a, b, c, d;
  bool tf32;
  u64 bias = 0;
  bool relu = false;

  float factor(float x) const {
    return tf32 ? std::bit_cast<float>((std::bit_cast<u32>(x) + 0x1000) & ~0x1FFFu) : x;
  }

  float cell(i64 batch, i64 i, i64 j) const {
    float sum = 0;
    for (i64 k = 0; k < depth; ++k) sum += factor(a.at(batch, i, k)) * factor(b.at(batch, k, j));
    sum *= alpha;
    if (beta) sum += beta * c.at(batch, i, j);
    if (bias) sum += ((float*)bytes_at(bias))[i];
    return relu ? std::max(sum, 0.f) : sum;
  }

  void operator()() const {
    for (i64 batch = 0; batch < batches; ++batch) {
      for (i64 j = 0; j < columns; ++j) {
        for (i64 i = 0; i < rows; ++i) d.at(batch, i, j) = cell(batch, i, j);
      }
    }
  }
};

void queue(Stream* handle, const Product& product) {
  const char* name = product.tf32 ? "TF32 product" : "product";
  enqueue(stream_of(handle), {CU_GRAPH_NODE_TYPE_KERNEL, product, "launch", name});
}

void require_float32(int type) {
  if (type != kFloat32) throw Fault("only float32 is implemented");
}

struct Handle {
  Stream* stream = nullptr;
  int math_mode = 0;
};

void create_handle(Handle** out) { *out = new Handle; }
void set_stream(Handle* handle, Stream* stream) { handle->stream = stream; }
void get_stream(Handle* handle, Stream** out) { *out = handle->stream; }
void set_math_mode(Handle* handle, int mode) { handle->math_mode = mode; }
void get_math_mode(Handle* handle, int* out) { *out = handle->math_mode; }
void get_pointer_mode(Handle*, int* out) { *out = 0; }
int version() { return 120901; }
void get_version(Handle*, int* out) { *out = version(); }
void get_version_part(int which, int* out) { *out = (int[]){12, 9, 1}[which]; }

void set_pointer_mode(Handle*, int on_device) {
  if (on_device) throw Fault("scalars on the device are not implemented");
}

void gemm_batched_ex(Handle* handle, int turn_a, int turn_b, int m, int n, int k, float* alpha,
                     u64 a, int type, int lda, i64 stride_a, u64 b, int, int ldb, i64 stride_b,
                     float* beta, u64 c, int, int ldc, i64 stride_c, int batches,
                     int compute_type) {
  require_float32(type);
  bool tf32 = compute_type == kTf32ComputeType || (handle->math_mode & 15) == kTf32MathMode;
  Matrix left{a, turn_a != 0, lda, stride_a}, right{b, turn_b != 0, ldb, stride_b};
  Matrix result{c, false, ldc, stride_c};
  queue(handle->stream, {m, n, k, batches, *alpha, *beta, left, right, result, result, tf32});
}

void gemm_ex(Handle* handle, int turn_a, int turn_b, int m, int n, int k, float* alpha, u64 a,
             int type, int lda, u64 b, int, int ldb, float* beta, u64 c, int, int ldc,
             int compute_type) {
  gemm_batched_ex(handle, turn_a, turn_b, m, n, k, alpha, a, type, lda, 0, b, type, ldb, 0, beta, c,
                  type, ldc, 0, 1, compute_type);
}

void gemm_batched(Handle* handle, int turn_a, int turn_b, int m, int n, int k, float* alpha, u64 a,
                  int lda, i64 stride_a, u64 b, int ldb, i64 stride_b, float* beta, u64 c, int ldc,
                  i64 stride_c, int batches) {
  gemm_batched_ex(handle, turn_a, turn_b, m, n, k, alpha, a, kFloat32, lda, stride_a, b, kFloat32,
                  ldb, stride_b, beta, c, kFloat32, ldc, stride_c, batches, 0);
}

void gemm(Handle* handle, int turn_a, int turn_b, int m, int n, int k, float* alpha, u64 a, int lda,
          u64 b, int ldb, float* beta, u64 c, int ldc) {
  gemm_batched(handle, turn_a, turn_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1);
}

void gemv(Handle* handle, int turn, int m, int n, float* alpha, u64 a, int lda, u64 x, int step_x,
          float* beta, u64 y, int step_y) {
  if (turn) std::swap(m, n);
  Matrix left{a, turn != 0, lda}, right{x, true, step_x}, result{y, true, step_y};
  queue(handle->stream, {m, 1, n, 1, *alpha, *beta, left, right, result, result, false});
}

// Each of cuBLASLt's descriptors is a bag of attributes, which are 0 until they are set.
using Bag = std::map<int, i64>;

void create_bag(Bag** out) { *out = new Bag; }
void destroy_bag(Bag* bag) { delete bag; }
void create_product(Bag** out, int compute_type) { *out = new Bag{{kComputeType, compute_type}}; }

void create_layout(Bag** out, int type, i64 rows, i64 columns, i64 leading) {
  *out = new Bag{
      {kType, type}, {kRows, rows}, {kColumns, columns}, {kLeading, leading}, {kBatches, 1}};
}

void set_attribute(Bag* bag, int which, const void* value, u64 size) {
  memcpy(&((*bag)[which] = 0), value, std::min(size, sizeof(i64)));
}

void get_attribute(Bag* bag, int which, void* out, u64 size) {
  memcpy(out, &(*bag)[which], std::min(size, sizeof(i64)));
}

void get_heuristic(void*, Bag*, Bag*, Bag*, Bag*, Bag*, Bag*, int, char* results, int* count) {
  memset(results, 0, kHeuristicSize);
  *count = 1;
}

// There is one algorithm, and all its settings are 0.
void get_algorithm_setting(void*, int, void* out, u64 size, u64* written) {
  if (out) memset(out, 0, size);
  if (written) *written = size;
}

Matrix matrix(u64 address, Bag& layout, bool transposed = false) {
  require_float32(layout[kType]);
  return {address, transposed != bool(layout[kRowMajor]), layout[kLeading], layout[kStride]};
}

void matmul(void*, Bag& how, float* alpha, u64 a, Bag& a_layout, u64 b, Bag& b_layout, float* beta,
            u64 c, Bag& c_layout, u64 d, Bag& d_layout, void*, u64, u64, Stream* stream) {
  if (how[kEpilogue] > (kRelu | kAddBias)) throw Fault("only bias and ReLU are implemented");
  queue(stream, {.rows = d_layout[kRows],
                 .columns = d_layout[kColumns],
                 .depth = a_layout[how[kTransposeA] ? kRows : kColumns],
                 .batches = d_layout[kBatches],
                 .alpha = *alpha,
                 .beta = *beta,
                 .a = matrix(a, a_layout, how[kTransposeA]),
                 .b = matrix(b, b_layout, how[kTransposeB]),
                 .c = matrix(c, c_layout),
                 .d = matrix(d, d_layout),
                 .tf32 = how[kComputeType] == kTf32ComputeType,
                 .bias = how[kEpilogue] & kAddBias ? u64(how[kBias]) : 0,
                 .relu = bool(how[kEpilogue] & kRelu)});
}

}  // namespace

EXPORT(cublasCreate_v2, create_handle);
EXPORT(cublasDestroy_v2, do_nothing);
EXPORT(cublasSetStream_v2, set_stream);
EXPORT(cublasGetStream_v2, get_stream);
EXPORT(cublasSetMathMode, set_math_mode);
EXPORT(cublasGetMathMode, get_math_mode);
EXPORT(cublasSetPointerMode_v2, set_pointer_mode);
EXPORT(cublasGetPointerMode_v2, get_pointer_mode);
EXPORT(cublasSetWorkspace_v2, do_nothing);
EXPORT(cublasGetVersion_v2, get_version);
EXPORT(cublasGetProperty, get_version_part);
EXPORT(cublasGemmStridedBatchedEx, gemm_batched_ex);
EXPORT(cublasGemmEx, gemm_ex);
EXPORT(cublasSgemmStridedBatched, gemm_batched);
EXPORT(cublasSgemm_v2, gemm);
EXPORT(cublasSgemv_v2, gemv);

EXPORT(cublasLtGetVersion, version);
EXPORT(cublasLtCreate, create_bag);
EXPORT(cublasLtDestroy, destroy_bag);
EXPORT(cublasLtMatmulDescCreate, create_product);
EXPORT(cublasLtMatmulDescDestroy, destroy_bag);
EXPORT(cublasLtMatmulDescSetAttribute, set_attribute);
EXPORT(cublasLtMatmulDescGetAttribute, get_attribute);
EXPORT(cublasLtMatrixLayoutCreate, create_layout);
EXPORT(cublasLtMatrixLayoutDestroy, destroy_bag);
EXPORT(cublasLtMatrixLayoutSetAttribute, set_attribute);
EXPORT(cublasLtMatrixLayoutGetAttribute, get_attribute);
EXPORT(cublasLtMatmulPreferenceCreate, create_bag);
EXPORT(cublasLtMatmulPreferenceDestroy, destroy_bag);
EXPORT(cublasLtMatmulPreferenceSetAttribute, set_attribute);
EXPORT(cublasLtMatmulAlgoGetHeuristic, get_heuristic);
EXPORT(cublasLtMatmulAlgoInit, do_nothing);
EXPORT(cublasLtMatmulAlgoCheck, do_nothing);
EXPORT(cublasLtMatmulAlgoConfigGetAttribute, get_algorithm_setting);
EXPORT(cublasLtMatmulAlgoConfigSetAttribute, do_nothing);
EXPORT(cublasLtMatmul, matmul);
