// Loads a library into a job by ptrace, which `whyoom attach` does only the first time. Prints each pause in
// microseconds. usage: load_again PID LIBRARY COUNT
#include <iostream>

#include "attach/inject.h"

int main(int argc, char** argv) try {
  if (argc != 4) return 2;
  const whyoom::attach::Process job(std::stoi(argv[1]));
  for (int count = std::stoi(argv[3]); count > 0; --count) {
    std::cout << whyoom::attach::load_library(job, argv[2]).count() << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
