// The kernels of VEDA and veda-tensors, with the narrow rules and the shortcomings that NEC's sources give them.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "card.h"

namespace {

enum { OUT_OF_BOUNDS = 23 };
enum { ABS, SQRT, SIN = 3, COS, TAN, EXP, LOG, MIN, MAX, FLOOR = 11, ADD, SUB, MUL, DIV, RECIPROCAL, NEG = 24, POW = 26 };
enum { REDUCE_MIN, REDUCE_MAX, REDUCE_SUM = 3 };

[[noreturn]] void noKernel() { throw Fault("no kernel for this operator and dtype"); }

// Calls `body` with a zero of the type that `code` stands for.
template <class Body> uint64_t withDType(uint64_t code, Body body) {
  switch (int(code)) {
  case 0: body(int8_t()); break;
  case 1: body(int16_t()); break;
  case 2: body(int32_t()); break;
  case 3: body(int64_t()); break;
  case 4: body(uint8_t()); break;
  case 8: body(float()); break;
  case 9: body(double()); break;
  default: noKernel();
  }
  return 0;
}

template <class Body> uint64_t withWidth(uint64_t bytes, Body body) {
  return withDType(bytes == 1 ? 0 : bytes == 2 ? 1 : bytes == 4 ? 2 : bytes == 8 ? 3 : -1, body);
}

// It has one element or as many as the result. Any other count is fatal.
template <class T> struct Operand {
  const T *data;
  size_t step;
  Operand(Memory &m, uint64_t pointer, size_t count, size_t wanted) : data(m.at<T>(pointer, count)), step(count != 1) {
    if (count != 1 && count != wanted) throw Fault("the operands do not broadcast");
  }
  T operator[](size_t index) const { return data[index * step]; }
};

template <class T> T unary(int op, T x) {
  switch (op) {
  case ABS: return x < 0 || x == 0 ? T(0) - x : x;
  case SQRT: return std::sqrt(x);
  case SIN: return std::sin(x);
  case COS: return std::cos(x);
  case TAN: return std::tan(x);
  case EXP: return std::exp(x);
  case LOG: return std::log(x);
  case FLOOR: return std::floor(x);
  case RECIPROCAL: return 1 / x;
  case NEG: return -x;
  }
  noKernel();
}

template <class T> T arithmetic(int op, T a, T b) {
  constexpr bool canTrap = std::is_integral_v<T> && sizeof(T) >= 4;
  switch (op) {
  case MIN: return a < b ? a : b;
  case MAX: return a > b ? a : b;
  case ADD: return a + b;
  case SUB: return a - b;
  case MUL: return a * b;
  case POW: return std::pow(a, b);
  case DIV:
    if (std::is_integral_v<T> && b == 0) throw Fault("integer division by zero");
    if (canTrap && b == T(-1) && a == std::numeric_limits<T>::min()) throw Fault("integer overflow");
    return a / b;
  }
  noKernel();
}

template <class T> int8_t compare(int op, T a, T b) {
  if (op < 0 || op > 3) noKernel();
  return op == 0 ? a == b : op == 1 ? a != b : op == 2 ? a < b : a <= b;
}

// The arguments are the output and two operands, their three counts, and the operator.
template <class Out, class T, class Compute> void pairwise(Memory &m, Arguments a, Compute compute) {
  Out *out = m.at<Out>(a[0], a[3]);
  Operand<T> x(m, a[1], a[4], a[3]), y(m, a[2], a[5], a[3]);
  for (size_t i = 0; i < a[3]; i++) out[i] = compute(int(a[6]), x[i], y[i]);
}

// Visits the lines along the middle of three dimensions: each one's number, and where it starts.
template <class Visit> void eachLine(size_t left, size_t center, size_t right, Visit visit) {
  for (size_t line = 0; line < left * right; line++) visit(line, line / right * center * right + line % right);
}

// Only an extreme of the last axis starts from an element. Other maxima start from the smallest positive float, and
// leave the index unwritten if nothing exceeds that.
template <class T> void reduce(int op, T *out, int64_t *indices, const T *in, size_t left, size_t center, size_t right) {
  if (op != REDUCE_MIN && op != REDUCE_MAX && op != REDUCE_SUM) noKernel();
  eachLine(left, center, right, [&](size_t line, size_t start) {
    T result = op == REDUCE_SUM ? 0 : op == REDUCE_MIN ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min();
    if (indices && right == 1) result = in[start], indices[line] = 0;
    for (size_t c = 0; c < center; c++) {
      T x = in[start + c * right];
      if (op == REDUCE_SUM) result += x;
      else if (op == REDUCE_MIN ? x < result : x > result) {
        result = x;
        if (indices) indices[line] = c;
      }
    }
    out[line] = result;
  });
}

uint64_t allocate(Memory &m, Arguments a) {
  const char *limit = getenv("VEO_STAND_IN_BYTES");
  size_t size = a[1];
  char *bytes = m.used + size <= size_t(limit ? atoll(limit) : 1ll << 31) ? static_cast<char *>(malloc(size)) : nullptr;
  // So that a read of what was never written shows.
  if (bytes) memset(bytes, 0xa5, size), m.used += size;
  m.allocations[Memory::indexOf(a[0])] = {bytes, bytes ? size : 0};
  return uint64_t(bytes);
}

uint64_t release(Memory &m, Arguments a) {
  Allocation allocation = m.allocations[Memory::indexOf(a[0])];
  m.allocations.erase(Memory::indexOf(a[0]));
  m.used -= allocation.size;
  free(allocation.bytes);
  return 0;
}

uint64_t copy(Memory &m, Arguments a) try {
  memcpy(m.at<char>(a[0], a[2]), m.at<char>(a[1], a[2]), a[2]);
  return 0;
} catch (const Fault &) {
  return OUT_OF_BOUNDS;
}

template <class T> uint64_t fill(Memory &m, Arguments a) {
  std::fill_n(m.at<T>(a[0], a[2]), a[2], T(a[1]));
  return 0;
}

// With dimensions on both sides of the axis, NEC's kernel leaves `right` out of each row's start.
uint64_t cat(Memory &m, Arguments a) {
  auto inputs = Arguments(a[2]), offsets = Arguments(a[3]), widths = Arguments(a[4]);
  size_t count = int(a[0]), left = a[5], right = a[6], bytes = a[7], total = offsets[count - 1] + widths[count - 1];
  char *out = m.at<char>(a[1], left * total * right * bytes);
  for (size_t i = 0; i < count; i++) {
    const char *in = m.at<char>(inputs[i], left * widths[i] * right * bytes);
    for (size_t l = 0; l < left; l++)
      memcpy(out + (l * total + offsets[i] * right) * bytes, in + l * widths[i] * bytes, widths[i] * right * bytes);
  }
  return 0;
}

} // namespace

// A kernel whose body is written for an element type T, which one of its arguments chooses.
#define TYPED(choose, argument, ...)                                                                                   \
  [](Memory &m, Arguments a) { return choose(a[argument], [&](auto zero) { using T = decltype(zero); __VA_ARGS__; }); }

const std::map<std::string, Kernel> KERNELS = {
    {"veda_mem_alloc", allocate},
    {"veda_mem_free", release},
    {"veda_memcpy_d2d", copy},
    {"veda_memset_u8", fill<uint8_t>},
    {"veda_memset_u16", fill<uint16_t>},
    {"veda_memset_u32", fill<uint32_t>},
    {"veda_memset_u64", fill<uint64_t>},
    {"veda_tensors_cat", cat},
    {"veda_tensors_unary_tt", TYPED(withDType, 7, pairwise<T, T>(m, a, arithmetic<T>))},
    {"veda_tensors_binary", TYPED(withDType, 7, pairwise<int8_t, T>(m, a, compare<T>))},
    {"veda_tensors_bitwise", TYPED(withWidth, 7, pairwise<T, T>(m, a, [](int op, int64_t x, int64_t y) {
       return op == 0 ? x & y : op == 1 ? x | y : x ^ y;
     }))},
    {"veda_tensors_unary_t", TYPED(withDType, 5, {
       T *out = m.at<T>(a[0], a[2]);
       Operand<T> x(m, a[1], a[3], a[2]);
       for (size_t i = 0; i < a[2]; i++) out[i] = unary(int(a[4]), x[i]);
     })},
    {"veda_tensors_where", TYPED(withWidth, 9, {
       if (a[8] != 1) noKernel();
       T *out = m.at<T>(a[0], a[4]);
       Operand<int8_t> condition(m, a[1], a[5], a[4]);
       Operand<T> x(m, a[2], a[6], a[4]), y(m, a[3], a[7], a[4]);
       for (size_t i = 0; i < a[4]; i++) out[i] = condition[i] ? x[i] : y[i];
     })},
    {"veda_tensors_convert", TYPED(withDType, 3, withDType(a[4], [&](auto from) {
       std::copy_n(m.at<decltype(from)>(a[1], a[2]), a[2], m.at<T>(a[0], a[2]));
     }))},
    {"veda_tensors_arange_int", TYPED(withDType, 1, {
       if (!std::is_integral_v<T>) noKernel();
       T *out = m.at<T>(a[0], a[2]);
       for (size_t i = 0; i < a[2]; i++) out[i] = a[3] + i * a[4];
     })},
    {"veda_tensors_select", TYPED(withWidth, 6, {
       size_t rows = a[2], stride = a[3], length = a[4], offset = a[5];
       T *out = m.at<T>(a[0], rows * length), *in = m.at<T>(a[1], offset + (rows - 1) * stride + length) + offset;
       for (size_t row = 0; row < rows; row++) std::copy_n(in + row * stride, length, out + row * length);
     })},
    {"veda_tensors_transpose", TYPED(withWidth, 4, {
       size_t rows = a[2], columns = a[3];
       T *out = m.at<T>(a[0], rows * columns), *in = m.at<T>(a[1], rows * columns);
       for (size_t i = 0; i < rows * columns; i++) out[i] = in[i % columns * rows + i / columns];
     })},
    {"veda_tensors_masked_select", TYPED(withWidth, 5, {
       int8_t *mask = m.at<int8_t>(a[2], a[4]);
       T *in = m.at<T>(a[1], a[4]), *out = m.at<T>(a[0], a[4] - std::count(mask, mask + a[4], 0));
       for (size_t i = 0; i < a[4]; i++)
         if (mask[i]) *out++ = in[i];
     })},
    {"veda_tensors_masked_scatter", TYPED(withWidth, 4, {
       int8_t *mask = m.at<int8_t>(a[2], a[3]);
       T *out = m.at<T>(a[0], a[3]), *in = m.at<T>(a[1], a[3] - std::count(mask, mask + a[3], 0));
       for (size_t i = 0; i < a[3]; i++)
         if (mask[i]) out[i] = *in++;
     })},
    {"veda_tensors_prefix_sum", TYPED(withDType, 6, {
       if (a[1] || !int(a[7])) noKernel();
       size_t center = a[4], right = a[5], size = a[3] * center * right;
       T *out = m.at<T>(a[0], size), *in = m.at<T>(a[2], size);
       eachLine(a[3], center, right, [&](size_t, size_t start) {
         T total = 0;
         for (size_t c = 0; c < center; c++) out[start + c * right] = total += in[start + c * right];
       });
     })},
    {"veda_tensors_reduce", TYPED(withDType, 4, reduce<T>(a[3], m.at<T>(a[0], 1), nullptr, m.at<T>(a[1], a[2]), 1, a[2], 1))},
    {"veda_tensors_reduce_dim", TYPED(withDType, 7, {
       size_t lines = a[3] * a[5];
       int64_t *indices = int(a[6]) == REDUCE_SUM ? nullptr : m.at<int64_t>(a[1], lines);
       reduce<T>(a[6], m.at<T>(a[0], lines), indices, m.at<T>(a[2], lines * a[4]), a[3], a[4], a[5]);
     })},
    {"veda_tensors_count", [](Memory &m, Arguments a) {
       uint64_t zeros = 0;
       withWidth(a[2], [&](auto zero) {
         auto *in = m.at<decltype(zero)>(a[0], a[1]);
         zeros = std::count(in, in + a[1], zero);
       });
       return a[1] - zeros;
     }},
};
