#include <lamina/lamina.h>

#include <cmath>

int main() {
#include "example_1.h"
#include "example_2.h"
  return std::isfinite(scores[999]) && speech >= 0 && speech < 0.5F ? 0 : 1;
}
