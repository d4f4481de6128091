// What a user would build with NEC's compiler, built for the host.
#include <unistd.h>

#include <cstdint>
#include <stdexcept>

extern "C" {

void *stand_in_address(uint64_t pointer);
void stand_in_print(const char *text);

void saxpy(float a, const float *x, float *y, uint64_t count) {
  for (uint64_t i = 0; i < count; i++) y[i] += a * x[i];
}

// It takes a VEDAdeviceptr.
int64_t first_of(uint64_t pointer) { return pointer ? *static_cast<int64_t *>(stand_in_address(pointer)) : -1; }

void store_each(double *out, int8_t a, int16_t b, int32_t c, int64_t d, uint8_t e, uint16_t f, uint32_t g, uint64_t h, float i, double j) {
  for (double value : {double(a), double(b), double(c), double(d), double(e), double(f), double(g), double(h), double(i), j}) *out++ = value;
}

void greet() { stand_in_print("hello from the card"); }

int64_t wait_for_byte(int32_t fd) {
  char byte;
  return read(fd, &byte, 1) == 1 ? byte : -1;
}

void crash() { throw std::runtime_error("segmentation violation"); }
}
