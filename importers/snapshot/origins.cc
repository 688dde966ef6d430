#include "importers/snapshot/origins.h"

#include <re2/re2.h>

#include "importers/snapshot/frames.h"
#include "trace_format/placeholders.h"

namespace whyoom::importers::snapshot {

uint32_t Origins::site(uint32_t origin, uint64_t unix_us) {
  const Value annotation = annotations_.at(unix_us);
  const auto [known, is_new] = sites_.try_emplace({origin, annotation.word()});
  if (is_new) known.value() = define_site(contents_.origins[origin], annotation);
  return known->second;
}

std::string Origins::framework_directory() const {
  static const RE2 in_framework(R"((.*[/\\]torch)[/\\](?:nn[/\\]modules|optim|autograd|cuda)[/\\]\w+\.py)",
                                RE2::Latin1);
  std::string directory;
  for (const Origin& origin : contents_.origins) {
    for (const NamedFrame& frame : read_frames(contents_.store, origin)) {
      if (!frame.native && RE2::FullMatch(frame.file, in_framework, &directory)) return directory;
    }
  }
  return directory;
}

uint32_t Origins::define_site(const Origin& origin, Value annotation) {
  const std::vector<NamedFrame> frames = read_frames(contents_.store, origin);
  saw_python_frames_ |= has_python(frames);

  const auto text = [&](Value value) { return std::string(contents_.store.text(value).substr(0, kMostNameBytes)); };
  trace::Label label;
  if (!has_python(frames)) label.set_placeholder(kNoPythonStack);
  if (text(origin.compile_context) != "N/A") label.set_function(text(origin.compile_context));
  label.set_annotation(text(text(origin.user_metadata).empty() ? annotation : origin.user_metadata));
  return builder_.site(frames, label);
}

uint32_t Origins::lane(uint32_t id) {
  std::optional<uint32_t>& lane = lanes_[id];
  if (lane) return *lane;
  const Origin& origin = contents_.origins[id];
  const std::span<const Value> pool = contents_.store.list(origin.pool);
  lane = pool.size() == 2 ? builder_.lane(origin.stream.count(), pool[0].count(), pool[1].count())
                          : builder_.lane(origin.stream.count());
  return *lane;
}

}  // namespace whyoom::importers::snapshot
