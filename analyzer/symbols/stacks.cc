#include "analyzer/symbols/stacks.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "analyzer/symbols/function_name.h"
#include "analyzer/symbols/packages.h"
#include "analyzer/symbols/python_lines.h"

namespace whyoom {
namespace {

constexpr size_t kMostOrigins = 64;

bool is_evaluation_loop(const std::vector<Frame>& frames) {
  return frames.back().function == "_PyEval_EvalFrameDefault";
}

bool is_plumbing(const Frame& frame) {
  const Library* library = frame.is_python() ? nullptr : find_library(frame.module);
  return library != nullptr && library->name.empty();
}

// The CUDA runtime may be linked into any module.
bool is_runtime_function(std::string_view function) {
  constexpr std::string_view kPrefixes[] = {
      "cudaMalloc", "cudaFree", "cudaHostAlloc", "cudaHostRegister",   "cudaHostUnregister",
      "cudaGraph",  "cudaIpc",  "cudaMemPool",   "cudaExternalMemory", "cudaSetDevice",
      "cudaDevice", "cudart::", "__cudart",      "libcudart_static"};
  return std::ranges::any_of(kPrefixes, [&](std::string_view prefix) { return function.starts_with(prefix); });
}

// A static runtime has private frames inside its public one.
std::span<const Frame> outside_runtime(std::span<const Frame> stack) {
  size_t first = 0;
  std::string_view module;
  for (size_t index = 0; index < stack.size() && !stack[index].is_python(); ++index) {
    if (is_plumbing(stack[index])) continue;
    if (!module.empty() && stack[index].module != module) break;
    module = stack[index].module;
    if (is_runtime_function(stack[index].function)) first = index + 1;
  }
  return stack.subspan(first);
}

void append_named(const trace::NamedStack& stack, std::vector<Frame>& frames) {
  const int count = std::min({stack.function_size(), stack.file_size(), stack.line_size(), stack.is_native_size()});
  for (int index = 0; index < count; ++index) {
    const bool native = stack.is_native(index);
    const std::string& function = stack.function(index);
    frames.push_back({native ? shorten_demangled(function) : function,
                      stack.file(index),
                      stack.line(index),
                      native ? kUnknownModule : "",
                      0,
                      {}});
  }
}

void add_label(const trace::Label& label, Attribution& where) {
  for (auto [field, text] : {std::pair(&where.op, &label.op()),
                             {&where.function, &label.function()},
                             {&where.module_path, &label.module_path()},
                             {&where.annotation, &label.annotation()},
                             {&where.placeholder, &label.placeholder()}}) {
    if (field->empty()) *field = *text;
  }
}

std::string library_of(const std::vector<Frame>& stack) {
  for (const Frame& frame : stack) {
    if (is_plumbing(frame)) continue;
    const Library* library = frame.is_python() ? nullptr : find_library(frame.module);
    if (library != nullptr) return std::string(library->name);
    return base_name(frame.is_python() ? frame.file : frame.module);
  }
  return kUnknownLibrary;
}

}  // namespace

LineKey line_key(const Frame& frame) {
  return frame.file.empty() ? LineKey(frame.module, frame.offset) : LineKey(frame.file, frame.line);
}

LineKey line_key(const Attribution& where) {
  return where.frames.empty() ? LineKey(where.placeholder, 0) : line_key(where.frames.front());
}

HolderKey holder_key(const Attribution& where) {
  return {line_key(where), where.op_is_named ? where.op : where.frames.empty() ? where.autograd_node : ""};
}

HolderKey portable_key(const Attribution& where) {
  HolderKey key = holder_key(where);
  key.first.first = base_name(key.first.first);
  return key;
}

Stacks::Stacks(const Catalog& catalog)
    : catalog_(catalog), sources_(catalog), packages_(catalog, catalog.imports.empty()) {
  for (const trace::Symbols& symbols : catalog.symbols) {
    NamedOffsets stored;
    const int rows =
        std::min({symbols.offset_size(), symbols.function_size(), symbols.file_size(), symbols.line_size()});
    for (int row = 0; row < rows; ++row) {
      stored[symbols.offset(row)].push_back({symbols.function(row), symbols.file(row), symbols.line(row), {}, 0, {}});
    }
    names_[symbols.module()].merge(stored);
  }
}

std::vector<const trace::Site*> Stacks::with_origins(uint32_t site) const {
  std::vector<const trace::Site*> chain;
  for (; site != 0 && chain.size() < kMostOrigins; site = chain.back()->origin())
    chain.push_back(&catalog_.sites[site]);
  return chain;
}

void Stacks::prepare(std::span<const uint32_t> sites) {
  std::set<uint32_t> stacks;
  for (const uint32_t site : std::set(sites.begin(), sites.end())) {
    if (resolved_.contains(site)) continue;
    for (const trace::Site* link : with_origins(site)) stacks.insert(link->native_stack());
  }
  std::map<uint32_t, std::set<uint64_t>> wanted;
  for (const uint32_t id : stacks) {
    const trace::NativeStack& stack = catalog_.native_stacks[id];
    for (int index = 0; index < std::min(stack.module_size(), stack.offset_size()); ++index) {
      const uint32_t module = stack.module(index);
      if (module != 0 && !unreadable_.contains(module) && !names_[module].contains(stack.offset(index))) {
        wanted[module].insert(stack.offset(index));
      }
    }
  }
  for (const auto& [id, offsets] : wanted) {
    const trace::Module& module = catalog_.modules[id];
    ModuleNames found = name_offsets(module, offsets, !module.interpreter() && find_library(module.path()) == nullptr);
    names_[id].merge(found.frames);
    if (found.problem) unreadable_[id] = found.problem;
  }
}

std::vector<Frame> Stacks::native_frames(uint32_t module, uint64_t offset) {
  const NamedOffsets& names = names_[module];
  const auto named = names.find(offset);
  std::vector<Frame> frames = named != names.end() ? named->second : std::vector<Frame>(1);
  const std::string& path = catalog_.modules[module].path();
  for (Frame& frame : frames) {
    frame.module = path.empty() ? kGeneratedModule : path;
    frame.offset = offset;
  }
  return frames;
}

std::vector<Stacks::PythonFrame> Stacks::python_frames(uint32_t id) const {
  const trace::PythonStack& stack = catalog_.python_stacks[id];
  std::vector<PythonFrame> frames;
  for (int index = 0; index < std::min({stack.code_size(), stack.offset_size(), stack.entry_size()}); ++index) {
    const trace::PythonCode& code = catalog_.python_code[stack.code(index)];
    const uint32_t line = python_line(code.python_minor(), code.first_line(), code.line_table(), stack.offset(index));
    frames.push_back({{code.name(), code.file(), line, {}, 0, {}}, stack.entry(index)});
  }
  return frames;
}

// Each native frame of the evaluation loop stands for the Python frames up to the next entry. Where the two do not
// pair up, all Python frames go where the interpreter first appears.
void Stacks::append_merged(const trace::Site& site, std::vector<Frame>& frames) {
  const std::vector<PythonFrame> python = python_frames(site.python_stack());
  const trace::NativeStack& stack = catalog_.native_stacks[site.native_stack()];
  std::vector<std::vector<Frame>> native;
  for (int index = 0; index < std::min(stack.module_size(), stack.offset_size()); ++index) {
    native.push_back(native_frames(stack.module(index), stack.offset(index)));
  }
  const bool paired =
      std::ranges::count_if(native, is_evaluation_loop) == std::ranges::count(python, true, &PythonFrame::entry);

  auto next = python.begin();
  for (size_t index = 0; index < native.size(); ++index) {
    const bool in_interpreter = catalog_.modules[stack.module(static_cast<int>(index))].interpreter();
    if (!in_interpreter || python.empty()) {
      frames.insert(frames.end(), native[index].begin(), native[index].end());
    } else if (!paired || is_evaluation_loop(native[index])) {
      for (bool done = false; !done && next != python.end(); ++next) {
        frames.push_back(next->frame);
        done = paired && next->entry;
      }
    }
  }
  for (; next != python.end(); ++next) frames.push_back(next->frame);
}

bool Stacks::is_users(const Frame& frame) {
  if (frame.is_python()) return packages_[frame.file].owner == Owner::kUser;
  return frame.module != kUnknownModule && find_library(frame.module) == nullptr && !is_foreign_file(frame.file);
}

std::vector<Frame> Stacks::users_frames(const std::vector<Frame>& stack) {
  std::vector<Frame> frames;
  std::ranges::copy_if(stack, std::back_inserter(frames), &Frame::is_python);
  if (frames.empty()) std::ranges::copy(outside_runtime(stack), std::back_inserter(frames));

  auto first = std::ranges::find_if(frames, &Frame::users);
  // A job that is itself an installed package still has a line outside the framework.
  if (first == frames.end()) {
    first = std::ranges::find_if(frames, [&](const Frame& frame) {
      return frame.is_python() ? packages_[frame.file].owner == Owner::kPackage : !is_plumbing(frame);
    });
  }
  if (first != frames.end()) frames.erase(frames.begin(), first);
  return frames;
}

const Attribution& Stacks::operator[](uint32_t site) {
  if (const auto known = resolved_.find(site); known != resolved_.end()) return known->second;
  prepare({&site, 1});
  Attribution where;
  for (const trace::Site* link : with_origins(site)) {
    append_merged(*link, where.stack);
    append_named(catalog_.named_stacks[link->named_stack()], where.stack);
    add_label(catalog_.labels[link->label()], where);
  }
  for (Frame& frame : where.stack) frame.users = is_users(frame);
  if (where.placeholder.empty() || std::ranges::any_of(where.stack, &Frame::is_python))
    where.frames = users_frames(where.stack);
  where.op_is_named = !where.op.empty();
  for (const Framework* framework : known_frameworks()) {
    if (framework->read_op != nullptr) framework->read_op(where);
  }
  where.library = library_of(where.stack);
  return resolved_[site] = std::move(where);
}

Attribution Stacks::with_source(uint32_t site) {
  Attribution where = (*this)[site];
  for (Frame& frame : where.frames) {
    if (&frame == where.frames.data() || frame.users) frame.source = sources_.line(frame);
  }
  return where;
}

std::optional<Frame> Stacks::line_with_source(uint32_t site) {
  const std::vector<Frame>& frames = (*this)[site].frames;
  if (frames.empty()) return std::nullopt;
  Frame line = frames.front();
  line.source = sources_.line(line);
  return line;
}

uint32_t Stacks::marks(uint32_t site) {
  const auto [entry, is_new] = marks_.try_emplace(site);
  if (is_new) entry->second = packages_.marks((*this)[site]);
  return entry->second;
}

const Stacks::JobCode& Stacks::job_code() {
  if (job_code_) return *job_code_;
  JobCode code;
  std::set<const Framework*> seen;
  const auto add = [&](std::string_view file, std::string_view function) {
    code.marks |= packages_.meaning(file, function).marks;
    seen.insert(packages_[file].framework);
  };
  for (const auto& [id, function] : catalog_.python_code.all()) add(function.file(), function.name());
  for (const auto& [id, stack] : catalog_.named_stacks.all()) {
    for (const auto& [file, function] : std::views::zip(stack.file(), stack.function())) add(file, function);
  }
  std::ranges::copy_if(known_frameworks(), std::back_inserter(code.frameworks),
                       [&](auto* one) { return seen.contains(one); });
  return job_code_.emplace(std::move(code));
}

std::vector<trace::Note> Stacks::export_names() {
  std::vector<uint32_t> sites;
  for (const auto& [id, site] : catalog_.sites.all()) sites.push_back(id);
  prepare(sites);

  std::vector<trace::Note> notes;
  for (const auto& [module, offsets] : names_) {
    trace::Symbols& symbols = *notes.emplace_back().mutable_symbols();
    symbols.set_module(module);
    for (const auto& [offset, frames] : offsets) {
      for (const Frame& frame : frames) {
        symbols.add_offset(offset);
        symbols.add_function(frame.function);
        symbols.add_file(frame.file);
        symbols.add_line(frame.line);
      }
    }
  }
  // Sites with one Python stack have the same lines.
  std::set<std::pair<uint32_t, uint32_t>> python_seen;
  std::set<LineKey> stored;
  for (const uint32_t id : sites) {
    const trace::Site& site = catalog_.sites[id];
    const bool has_python = site.python_stack() != 0 || catalog_.sites[site.origin()].python_stack() != 0;
    if (has_python && !python_seen.emplace(site.python_stack(), site.origin()).second) continue;
    for (const Frame& frame : with_source(id).frames) {
      if (frame.source.empty() || !stored.insert(line_key(frame)).second) continue;
      trace::SourceLine& line = *notes.emplace_back().mutable_source_line();
      line.set_file(frame.file);
      line.set_line(frame.line);
      line.set_text(frame.source);
    }
    resolved_.erase(id);
  }
  for (const std::string& path : packages_.found_on_disk()) notes.emplace_back().mutable_installed()->set_path(path);
  return notes;
}

std::vector<Message> Stacks::problems() const {
  constexpr size_t kListed = 3;
  std::vector<Message> notes(std::from_range, unreadable_ | std::views::values | std::views::take(kListed));
  if (unreadable_.size() > kListed) notes.emplace_back("note.module.more", unreadable_.size() - kListed);
  return notes;
}

}  // namespace whyoom
