// The definitions that a trace's events refer to.
#pragma once

#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "analyzer/symbols/frame.h"
#include "trace_format/trace.pb.h"

namespace whyoom {

template <class Message>
class Definitions {
 public:
  void add(const Message& message) { by_id_[message.id()] = message; }
  // An empty message for id 0, and for one that was never defined.
  const Message& operator[](uint32_t id) const {
    const auto found = by_id_.find(id);
    return found != by_id_.end() ? found->second : Message::default_instance();
  }
  const std::unordered_map<uint32_t, Message>& all() const { return by_id_; }

 private:
  std::unordered_map<uint32_t, Message> by_id_;
};

struct Catalog {
  trace::Process process;
  std::map<int, trace::Device> devices;
  std::vector<trace::Framework> frameworks;
  Definitions<trace::Heap> heaps;
  Definitions<trace::Lane> lanes;
  Definitions<trace::Tensor> tensors;
  Definitions<trace::Module> modules;
  Definitions<trace::NativeStack> native_stacks;
  Definitions<trace::PythonCode> python_code;
  Definitions<trace::PythonStack> python_stacks;
  Definitions<trace::NamedStack> named_stacks;
  Definitions<trace::Label> labels;
  Definitions<trace::Site> sites;
  std::vector<trace::Import> imports;  // empty for a recording
  std::vector<trace::Symbols> symbols;
  std::set<std::string> installed;  // packages outside site-packages
  std::map<std::pair<std::string, uint32_t>, std::string> source_lines;

  // Returns false for a note that defines nothing.
  bool add(const trace::Note& note);
  // An empty message if it is not described.
  const trace::Device& card(int ordinal) const;
  std::optional<Shape> shape(uint32_t tensor) const;
};

// One of those that the recorder keeps of the environment.
std::optional<std::string> variable_of(const trace::Process& process, std::string_view name);

// A framework's pool. With the cudaMallocAsync backend one heap is both that and a driver heap.
inline bool is_pool(const trace::Heap& heap) { return !heap.framework().empty(); }
inline bool takes_capacity(const trace::Heap& heap) {
  return heap.memory() != trace::MANAGED && heap.memory() != trace::IMPORTED;
}
// Of a CUDA graph, or of a pool that the job made.
inline bool is_private(const trace::Lane& lane) { return lane.pool_high() != 0 || lane.pool_low() != 0; }
inline bool is_driver(const trace::Heap& heap) { return !is_pool(heap) || heap.memory() == trace::STREAM_ORDERED; }

}  // namespace whyoom
