#include "analyzer/store/catalog.h"
#include "trace_format/secrets.h"

namespace whyoom {

bool Catalog::add(const trace::Note& note) {
  using trace::Note;
  switch (note.body_case()) {
    case Note::kProcess:
      process = note.process();
      process.clear_command();
      for (std::string& argument : mask_command({note.process().command().begin(), note.process().command().end()})) {
        process.add_command(std::move(argument));
      }
      return true;
    case Note::kDevice:
      devices[note.device().ordinal()] = note.device();
      return true;
    case Note::kFramework:
      frameworks.push_back(note.framework());
      return true;
    case Note::kHeap:
      heaps.add(note.heap());
      return true;
    case Note::kLane:
      lanes.add(note.lane());
      return true;
    case Note::kTensor:
      tensors.add(note.tensor());
      return true;
    case Note::kModule:
      modules.add(note.module());
      return true;
    case Note::kNativeStack:
      native_stacks.add(note.native_stack());
      return true;
    case Note::kPythonCode:
      python_code.add(note.python_code());
      return true;
    case Note::kPythonStack:
      python_stacks.add(note.python_stack());
      return true;
    case Note::kNamedStack:
      named_stacks.add(note.named_stack());
      return true;
    case Note::kLabel:
      labels.add(note.label());
      return true;
    case Note::kImported:
      imports.push_back(note.imported());
      return true;
    case Note::kSite:
      sites.add(note.site());
      return true;
    case Note::kInstalled:
      installed.insert(note.installed().path());
      return true;
    case Note::kSymbols:
      symbols.push_back(note.symbols());
      return true;
    case Note::kSourceLine:
      source_lines[{note.source_line().file(), note.source_line().line()}] = mask_source(note.source_line().text());
      return true;
    default:
      return false;
  }
}

std::optional<std::string> variable_of(const trace::Process& process, std::string_view name) {
  for (const std::string& entry : process.environment()) {
    if (entry.starts_with(name) && entry[name.size()] == '=') return entry.substr(name.size() + 1);
  }
  return std::nullopt;
}

const trace::Device& Catalog::card(int ordinal) const {
  const auto found = devices.find(ordinal);
  return found != devices.end() ? found->second : trace::Device::default_instance();
}

std::optional<Shape> Catalog::shape(uint32_t tensor) const {
  const trace::Tensor& found = tensors[tensor];
  if (found.id() == 0) return std::nullopt;
  return Shape{found.dtype(), {found.shape().begin(), found.shape().end()}};
}

}  // namespace whyoom
