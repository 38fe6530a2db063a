#include "vad.h"

int main(void) {
#include "example_1.h"
  return saturations == 0 && !is_speech ? 0 : 1;
}
