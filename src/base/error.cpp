#include "base/error.h"

namespace lamina {

void rethrow_with_context(std::string_view context) {
  try {
    throw;
  } catch (const InvalidModel& error) {
    fail<InvalidModel>("{}: {}", context, error.what());
  } catch (const Unsupported& error) {
    fail<Unsupported>("{}: {}", context, error.what());
  } catch (const InvalidInput& error) {
    fail<InvalidInput>("{}: {}", context, error.what());
  } catch (const DeviceError& error) {
    fail<DeviceError>("{}: {}", context, error.what());
  }
}

}  // namespace lamina
