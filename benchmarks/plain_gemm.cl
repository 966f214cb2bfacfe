// The yardstick for Mali inner loops: a plain register-blocked GEMM with a packed right-hand side.
// Needs TYPE (stored), SUM (accumulated) and the block M0 x N0 x K0.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define DEPTH 1024
#define COLUMNS 256

kernel __attribute__((reqd_work_group_size(4, 8, 1))) void plain_gemm(global const TYPE *restrict a, global const TYPE *restrict b, global SUM *restrict c) {
    const int column = get_global_id(0) * N0, row = get_global_id(1) * M0;
    JOIN(SUM, N0) sums[M0];
    #pragma unroll
    for (int i = 0; i < M0; i++) sums[i] = 0;
    a += row * DEPTH;
    b += column * DEPTH;
    #pragma unroll 1
    for (int k = 0; k < DEPTH; k += K0, a += K0, b += K0 * N0) {
        JOIN(SUM, K0) left[M0];
        #pragma unroll
        for (int i = 0; i < M0; i++) left[i] = JOIN(convert_, JOIN(SUM, K0))(*(global const JOIN(TYPE, K0) *)(a + i * DEPTH));
        #pragma unroll
        for (int step = 0; step < K0; step++) {
            const JOIN(SUM, N0) right = JOIN(convert_, JOIN(SUM, N0))(*(global const JOIN(TYPE, N0) *)(b + step * N0));
            #pragma unroll
            for (int i = 0; i < M0; i++) sums[i] += left[i][step] * right;
        }
    }
    #pragma unroll
    for (int i = 0; i < M0; i++) *(global JOIN(SUM, N0) *)(c + (row + i) * COLUMNS + column) = sums[i];
}
