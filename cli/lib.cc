#include "cli/lib.h"

#include "cli/command.h"
#include "cli/output.h"
#include "trace_format/input_error.h"

namespace whyoom::cli {

std::filesystem::path library_path() {
  const std::filesystem::path prefix = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
  std::filesystem::path library = prefix / "lib" / "libwhyoom.so";
  if (!std::filesystem::exists(library)) throw InputError(library.string() + " is missing; install whyoom again");
  return library;
}

namespace {

class Lib : public Command {
 public:
  Usage usage() override {
    return {"lib", "Print the path of the library, for LD_PRELOAD", {}, {"LD_PRELOAD=$(whyoom lib) python train.py"}};
  }
  int run() override {
    print(library_path().string() + '\n');
    return 0;
  }
};

const Registered<Lib> lib_registration;

}  // namespace

}  // namespace whyoom::cli
