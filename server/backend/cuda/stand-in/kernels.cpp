// The product's kernel source. scripts/stand-in.sh finds each KERNEL in it.
#include "builtins.h"
#include "instructions.h"

#include "../kernels/parameters.cu"
#include "../kernels/instructions.cu"
#include "../kernels/numbers.cu"
#include "../kernels/weights.cu"
#include "../kernels/products.cu"
#include "../kernels/rowwise.cu"
#include "../kernels/experts.cu"
#include "../kernels/cache.cu"
#include "../kernels/attention.cu"
#include "../kernels/top.cu"
