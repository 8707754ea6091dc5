// Stands in for cuBLAS's one product, by the definition in its documentation: all is by columns.

#include <cublas_api.h>

#include <bit>
#include <vector>

#include "driver.h"

// Returns `count` columns of `length` values, whose starts are `stride` apart.
static std::vector<float> columns(const void *matrix, cudaDataType type, size_t length, size_t count, size_t stride) {
    shim::require_on_device(matrix, ((count - 1) * stride + length) * (type == CUDA_R_32F ? 4 : 2));
    const auto *halves = static_cast<const unsigned short *>(matrix);
    std::vector<float> values(count * length);
    for (size_t column = 0; column < count; column++) {
        for (size_t i = 0, from = column * stride; i < length; i++, from++) {
            values[column * length + i] = type == CUDA_R_32F   ? static_cast<const float *>(matrix)[from]
                                          : type == CUDA_R_16F ? float(std::bit_cast<_Float16>(halves[from]))
                                                               : std::bit_cast<float>(unsigned(halves[from]) << 16);
        }
    }
    return values;
}

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    return *handle = reinterpret_cast<cublasHandle_t>(1), CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasDestroy_v2(cublasHandle_t) { return shim::enter(), CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetStream_v2(cublasHandle_t, cudaStream_t) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasGemmEx(cublasHandle_t, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
                            const void *alpha, const void *a, cudaDataType a_type, int lda, const void *b,
                            cudaDataType b_type, int ldb, const void *beta, void *c, cudaDataType c_type, int ldc,
                            cublasComputeType_t sums, cublasGemmAlgo_t) {
    const auto lock = shim::enter();
    const bool sums_in_f32 = sums == CUBLAS_COMPUTE_32F || sums == CUBLAS_COMPUTE_32F_PEDANTIC;
    if (op_a != CUBLAS_OP_T || op_b != CUBLAS_OP_N || a_type != b_type || c_type != CUDA_R_32F || !sums_in_f32) {
        return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    if (m <= 0 || n <= 0 || k <= 0 || lda < k || ldb < k || ldc < m) return CUBLAS_STATUS_INVALID_VALUE;
    const auto left = columns(a, a_type, k, m, lda), right = columns(b, b_type, k, n, ldb);
    shim::require_on_device(c, (size_t(n - 1) * ldc + m) * sizeof(float));
    shim::log("gemm", 0);
    const float scale = *static_cast<const float *>(alpha), kept = *static_cast<const float *>(beta);
    for (size_t i = 0; i < size_t(m); i++) {
        for (size_t j = 0; j < size_t(n); j++) {
            double sum = 0;
#pragma omp simd reduction(+ : sum)
            for (size_t p = 0; p < size_t(k); p++) sum += double(left[i * k + p]) * right[j * k + p];
            float &out = static_cast<float *>(c)[j * ldc + i];
            // Where beta is 0, C need not hold numbers.
            out = scale * sum + (kept == 0 ? 0 : kept * out);
        }
    }
    return CUBLAS_STATUS_SUCCESS;
}
