#include "attach/inject.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/statvfs.h>

#include <cstring>
#include <thread>

#include "attach/borrowed_thread.h"
#include "attach/permission.h"
#include "trace_format/input_error.h"

namespace whyoom::attach {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr char kEntry[] = "whyoom_attach";
constexpr auto kLoadPatience = 60s;  // it waits for any dlopen of the job's own

// A wheel has an unwinder beside the library.
bool copy_with_companions(const fs::path& library, const fs::path& folder) try {
  constexpr auto kReadable = static_cast<fs::perms>(0755);
  for (const fs::directory_entry& file : fs::directory_iterator(library.parent_path())) {
    if (file.path() != library && !file.path().filename().native().starts_with("libwhyoom-")) continue;
    fs::copy_file(file, folder / file.path().filename());
    fs::permissions(folder / file.path().filename(), kReadable);
  }
  fs::permissions(folder, kReadable);
  return true;
} catch (const fs::filesystem_error&) {
  return false;
}

// For as long as it takes to load, where a job in a container or of another user can read it.
class LibraryCopy {
 public:
  LibraryCopy(const Process& job, const fs::path& library) {
    for (const fs::path parent : {"/tmp", "/var/tmp", "/dev/shm"}) {
      struct statvfs system{};
      if (statvfs(job.view(parent).c_str(), &system) != 0 || (system.f_flag & ST_NOEXEC) != 0) continue;
      folder_ = job.view(parent) / "whyoom-library.XXXXXX";
      if (mkdtemp(folder_.data()) == nullptr) continue;
      path_in_job_ = parent / fs::path(folder_).filename() / library.filename();
      if (copy_with_companions(library, folder_)) return;
      remove();
    }
    throw InputError(fmt::format("it cannot see {}, and its /tmp cannot take a copy. Mount that file at the same path",
                                 library.string()));
  }
  ~LibraryCopy() { remove(); }
  LibraryCopy(const LibraryCopy&) = delete;
  LibraryCopy& operator=(const LibraryCopy&) = delete;

  const fs::path& path_in_job() const { return path_in_job_; }

 private:
  void remove() const {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  std::string folder_;
  fs::path path_in_job_;
};

uint64_t find_signal_return(const Process& job, const JobMemory& memory, uint64_t libc_code) {
  for (const Mapping& mapping : job.mappings().value_or(std::vector<Mapping>())) {
    if (!mapping.contains(libc_code) && mapping.path != "[vdso]") continue;
    const size_t offset = memory.read(mapping.begin, mapping.end - mapping.begin).find(kProcessor.signal_return);
    if (offset != std::string::npos) return mapping.begin + offset;
  }
  throw InputError("its C library is not known");
}

std::string fill_stub(const JobFunctions& functions, const fs::path& library) {
  std::string code(kProcessor.stub);
  code.append(reinterpret_cast<const char*>(&functions), sizeof functions).resize(kStubEntryName);
  code.append(kEntry).resize(kStubPath);
  return code + library.string();
}

void wait_for_loader(const Process& job, const JobMemory& memory, uint64_t mailbox) try {
  const auto deadline = std::chrono::steady_clock::now() + kLoadPatience;
  while (memory.read<uint64_t>(mailbox) == 0) {
    if (!job.alive()) throw InputError("it has ended");
    if (std::chrono::steady_clock::now() > deadline) throw InputError("its loader is busy. Try again later");
    std::this_thread::sleep_for(1ms);
  }
  const auto answer = memory.read<Mailbox>(mailbox);
  const std::string problem(answer.problem, strnlen(answer.problem, sizeof answer.problem));
  if (!problem.empty()) throw InputError("it could not load whyoom: " + problem);
} catch (const MemoryError&) {
  throw InputError("it has ended, or has become another program");
}

}  // namespace

std::chrono::microseconds load_library(const Process& job, const fs::path& library) {
  if (job.status("TracerPid") != "0") throw InputError(explain_refusal(job));
  const JobMemory memory(job);
  const JobFunctions functions = find_functions(job, memory);
  const uint64_t signal_return = find_signal_return(job, memory, functions.mmap);
  std::optional<LibraryCopy> copy;
  if (job.uid() != geteuid() || !job.shares(library)) copy.emplace(job, library);
  const std::string code = fill_stub(functions, copy ? copy->path_in_job() : library);

  auto thread = BorrowedThread::find(job, memory, signal_return);
  const uint64_t stub =
      thread->call(functions.mmap, {0, 2 * kStubMailbox, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, ~0UL, 0})
          .mapped;
  if (static_cast<int64_t>(stub) <= 0) throw InputError("it may not map code, or has no address space left");
  thread->write_code(stub, code);
  const int error = thread->call(stub, {}).status;
  const std::chrono::microseconds pause = thread->give_back();
  thread.reset();
  if (error != 0) throw InputError(fmt::format("it cannot start a thread: {}", std::strerror(error)));
  wait_for_loader(job, memory, stub + kStubMailbox);
  return pause;
}

}  // namespace whyoom::attach
