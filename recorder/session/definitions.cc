#include "recorder/session/definitions.h"

#include <mutex>
#include <unordered_map>

#include "recorder/devices/devices.h"
#include "recorder/session/session.h"

namespace whyoom::recorder {
namespace {

constexpr uint32_t kIdField = 1;
constexpr size_t kMaxBytesPerKind = 16 << 20;
constexpr size_t kEntryOverhead = 96;

struct Kind {
  std::unordered_map<std::string, uint32_t> ids;
  size_t bytes = 0;
  uint32_t last_id = 0;
};

constinit std::mutex definitions_mutex;
constinit std::atomic<bool> any_defined{false};

}  // namespace

bool anything_is_defined() { return any_defined || any_device_is_known(); }

uint32_t define_encoded(uint32_t body, const std::string& fields) {
  any_defined = true;
  static auto& kinds = *new std::unordered_map<uint32_t, Kind>;
  const std::lock_guard lock(definitions_mutex);
  Kind& kind = kinds[body];
  if (const auto known = kind.ids.find(fields); known != kind.ids.end()) return known->second;
  // Forgetting is harmless: the same thing is then defined again under a new id.
  if (kind.bytes > kMaxBytesPerKind) {
    kind.ids.clear();
    kind.bytes = 0;
  }
  const uint32_t id = ++kind.last_id;
  std::string message = fields;
  Fields(message).add_uint32(kIdField, id);
  std::string note;
  Fields(note).add_message(body, message);
  record_note(std::move(note), NoteKind::kDefinition);
  kind.ids.emplace(fields, id);
  kind.bytes += fields.size() + kEntryOverhead;
  return id;
}

uint16_t heap_id(int device, Memory memory, std::string_view framework, std::string_view name) {
  if (device != kHost) describe_device(device);
  return define(wire::Note::heap, [&](Fields& heap) {
    heap.add_sint32(wire::Heap::device, device);
    heap.add_enum(wire::Heap::memory, static_cast<int>(memory));
    heap.add_text(wire::Heap::framework, framework);
    heap.add_text(wire::Heap::name, name);
  });
}

uint32_t before_attach_site() {
  static constinit std::atomic<uint32_t> site{0};
  if (const uint32_t known = site.load(std::memory_order_acquire)) return known;
  const uint32_t label =
      define(wire::Note::label, [](Fields& fields) { fields.add_text(wire::Label::placeholder, "before attach"); });
  return site = define(wire::Note::site, [&](Fields& fields) { fields.add_uint32(wire::Site::label, label); });
}

}  // namespace whyoom::recorder
