// Loaders such as CUEW keep the driver's functions in global variables with the functions' own names. The dynamic
// loader binds by name alone, so it points such a library at whyoom's export, and the first assignment writes into
// code.
#include <link.h>

#include "interpose/export.h"
#include "interpose/loader/patch.h"
#include "recorder/session/loader.h"

namespace whyoom::interpose {
namespace {

bool is_function(const ElfW(Sym) & symbol) { return ELF64_ST_TYPE(symbol.st_info) == STT_FUNC; }

void rebind_variables(const void* code) {
  const std::optional<recorder::LoadedModule> module = recorder::module_at(code);
  if (!module) return;
  for_each_binding(module->bias, module->dynamic, DT_RELA, [&](const Binding& binding) {
    if (!recorder::is_own_address(*binding.slot) || is_function(*binding.symbol) || binding.name[0] != 'c') return;
    // Libraries that define one variable share the first definition, as they would without whyoom.
    void* variable = recorder::own_dlsym(RTLD_NEXT, binding.name);
    if (variable == nullptr || recorder::is_code(variable)) {
      variable = binding.symbol->st_shndx != SHN_UNDEF
                     ? reinterpret_cast<void*>(module->bias + binding.symbol->st_value)
                     : recorder::find_visible_definition(binding.name, code);
    }
    recorder::clear_loader_error();
    if (variable != nullptr && !recorder::is_code(variable)) write_pointer(binding.slot, variable);
  });
}

}  // namespace

// Every library's _init calls this gprof hook if it exists: after relocation, and before any of the library's own code.
WHYOOM_EXPORT(void, on_library_start, (), "__gmon_start__");
void on_library_start() {
  const int job_errno = errno;
  if (!recorder::is_own_address(__builtin_return_address(0))) rebind_variables(__builtin_return_address(0));
  errno = job_errno;
}

}  // namespace whyoom::interpose
