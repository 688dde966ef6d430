#include "recorder/stacks/modules.h"

#include <link.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <memory>
#include <mutex>
#include <vector>

#include "recorder/session/definitions.h"
#include "recorder/session/loader.h"
#include "recorder/stacks/python_runtime.h"

namespace whyoom::recorder {
namespace {

constexpr char kProgram[] = "/proc/self/exe";

struct Module {
  uint64_t begin = ~uint64_t{0};
  uint64_t end = 0;
  uint64_t bias = 0;
  std::string path;
  std::string build_id;
  uint32_t id = 0;  // defined when a stack first passes through it; read and written atomically
};

using Generation = std::pair<uint64_t, uint64_t>;  // loads and unloads

struct ModuleMap {
  Generation generation;
  std::vector<Module> modules;  // by address
};

Generation current_generation() {
  Generation generation;
  iterate_modules(
      [](dl_phdr_info* info, size_t, void* out) {
        *static_cast<Generation*>(out) = {info->dlpi_adds, info->dlpi_subs};
        return 1;
      },
      &generation);
  return generation;
}

std::string find_build_id(const ElfW(Phdr) & segment, uint64_t bias) {
  const uint64_t alignment = std::max<uint64_t>(segment.p_align, 4);
  const char* notes = reinterpret_cast<const char*>(bias + segment.p_vaddr);
  for (uint64_t at = 0; at + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
    const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(notes + at);
    const uint64_t value = round_up(at + sizeof *note + note->n_namesz, alignment);
    if (value + note->n_descsz > segment.p_memsz) break;
    if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 && std::memcmp(note + 1, "GNU", 4) == 0) {
      return {notes + value, note->n_descsz};
    }
    at = round_up(value + note->n_descsz, alignment);
  }
  return {};
}

int add_module(dl_phdr_info* info, size_t /*size*/, void* out) {
  Module module;
  module.bias = info->dlpi_addr;
  module.path = *info->dlpi_name != 0 ? info->dlpi_name : kProgram;
  for (const ElfW(Phdr) & segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
    if (segment.p_type == PT_NOTE && module.build_id.empty()) module.build_id = find_build_id(segment, module.bias);
    if (segment.p_type != PT_LOAD) continue;
    module.begin = std::min(module.begin, module.bias + segment.p_vaddr);
    module.end = std::max(module.end, module.bias + segment.p_vaddr + segment.p_memsz);
  }
  static_cast<ModuleMap*>(out)->modules.push_back(std::move(module));
  return 0;
}

std::shared_ptr<ModuleMap> module_map() {
  static constinit std::mutex mutex;
  static auto& latest = *new std::shared_ptr<ModuleMap>;
  const Generation generation = current_generation();
  if (const std::lock_guard lock(mutex); latest && latest->generation == generation) return latest;
  auto map = std::make_shared<ModuleMap>();
  map->generation = generation;
  iterate_modules(add_module, map.get());
  std::ranges::sort(map->modules, {}, &Module::begin);
  const std::lock_guard lock(mutex);
  return latest = map;
}

// A program that was deleted or replaced keeps the name that it had.
std::string resolve(const std::string& path) {
  constexpr std::string_view kDeleted = " (deleted)";
  std::error_code error;
  std::string name = std::filesystem::canonical(path, error);
  if (error && path == kProgram) name = std::filesystem::read_symlink(path, error);
  if (path == kProgram && name.ends_with(kDeleted)) name.resize(name.size() - kDeleted.size());
  return error ? path : name;
}

uint32_t module_id(Module& module) {
  const std::atomic_ref id(module.id);
  if (id != 0) return id;
  const std::string path = resolve(module.path);
  struct stat file{};
  const bool dated = module.build_id.empty() && stat(module.path.c_str(), &file) == 0;
  const PythonRuntime* python = python_runtime();
  return id = define(wire::Note::module, [&](Fields& fields) {
           fields.add_text(wire::Module::path, path);
           fields.add_text(wire::Module::build_id, module.build_id);
           if (dated) {
             fields.add_uint64(wire::Module::modified_unix_ns,
                               file.st_mtim.tv_sec * uint64_t{1'000'000'000} + file.st_mtim.tv_nsec);
           }
           const uint64_t python_code = python != nullptr ? reinterpret_cast<uint64_t>(python->thread_state) : 0;
           fields.add_bool(wire::Module::interpreter, python_code >= module.begin && python_code < module.end);
         });
}

}  // namespace

uint32_t define_native_stack(std::span<const uint64_t> return_addresses) {
  const std::shared_ptr<ModuleMap> map = module_map();
  std::vector<uint32_t> modules;
  std::vector<uint64_t> offsets;
  for (const uint64_t address : return_addresses) {
    if (is_own_address(reinterpret_cast<const void*>(address))) continue;
    const auto after = std::ranges::upper_bound(map->modules, address, {}, &Module::begin);
    Module* module = after != map->modules.begin() && address <= (after - 1)->end ? &*(after - 1) : nullptr;
    modules.push_back(module != nullptr ? module_id(*module) : 0);
    offsets.push_back(address - (module != nullptr ? module->bias : 0));
  }
  if (modules.empty()) return 0;
  return define(wire::Note::native_stack, [&](Fields& stack) {
    stack.add_packed_uint32(wire::NativeStack::module, modules.begin(), modules.end());
    stack.add_packed_uint64(wire::NativeStack::offset, offsets.begin(), offsets.end());
  });
}

uint64_t unload_count() { return current_generation().second; }

}  // namespace whyoom::recorder
