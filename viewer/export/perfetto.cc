#include <fmt/core.h>

#include <protozero/pbf_writer.hpp>

#include "analyzer/report.h"
#include "analyzer/timeline/timeline.h"
#include "viewer/export/export.h"
#include "viewer/text/terminal.h"

namespace whyoom {
namespace {

using Writer = protozero::pbf_writer;

// Every event of a short run, and as much of a long one as Perfetto's page opens with ease.
constexpr size_t kColumns = 100'000;

// Field numbers of perfetto_trace.proto.
constexpr int kPacket = 1;
namespace packet {
enum { kTimestamp = 8, kSequence = 10, kTrackEvent = 11, kTrackDescriptor = 60 };
}
namespace track {
enum { kUuid = 1, kName, kProcess, kParent = 5, kCounter = 8 };
}
namespace process {
enum { kPid = 1, kName = 6 };
}
namespace counter {
enum { kUnit = 3, kUnitBytes = 3 };
}
namespace event {
enum { kAnnotation = 4, kType = 9, kTrack = 11, kName = 23, kCounterValue = 30 };
enum Type { kSliceBegin = 1, kSliceEnd, kInstant, kCounter };
}  // namespace event
namespace annotation {
enum { kNumber = 3, kText = 6, kName = 10 };
}

class PerfettoWriter {
 public:
  PerfettoWriter(Investigation& source, const ExportScope& scope, std::ostream& out)
      : source_(source), scope_(scope), out_(out) {}

  void write() {
    const ProcessSummary& job = source_.report.process;
    const uint64_t root = add_track(0, [&](Writer& descriptor) {
      Writer owner(descriptor, track::kProcess);
      owner.add_uint32(process::kPid, std::max(job.pid, 1U));
      owner.add_string(process::kName, fmt::format("rank {}", job.rank));
    });
    for (const DeviceTimeline& timeline : build_timeline(source_, {.columns = kColumns}).devices) {
      if (scope_.covers(timeline.device)) write_device(root, timeline);
    }
    if (source_.report.diagnosis) write_steps(root, source_.report.diagnosis->steps);
  }

 private:
  template <class Fill>
  void add_packet(std::optional<uint64_t> time, int body, const Fill& fill) {
    buffer_.clear();
    {
      Writer trace(buffer_);
      Writer packet(trace, kPacket);
      if (time) packet.add_uint64(packet::kTimestamp, *time * 1000);
      packet.add_uint32(packet::kSequence, 1);
      Writer message(packet, body);
      fill(message);
    }
    out_ << buffer_;
  }

  template <class Fill>
  uint64_t add_track(uint64_t parent, const Fill& fill) {
    add_packet({}, packet::kTrackDescriptor, [&](Writer& descriptor) {
      descriptor.add_uint64(track::kUuid, ++tracks_);
      if (parent != 0) descriptor.add_uint64(track::kParent, parent);
      fill(descriptor);
    });
    return tracks_;
  }

  uint64_t add_named_track(uint64_t parent, const std::string& name, bool counts_bytes = false) {
    return add_track(parent, [&](Writer& descriptor) {
      descriptor.add_string(track::kName, inert(name));
      if (counts_bytes) Writer(descriptor, track::kCounter).add_enum(counter::kUnit, counter::kUnitBytes);
    });
  }

  template <class Fill>
  void add_event(uint64_t on_track, event::Type type, uint64_t time, const Fill& fill) {
    add_packet(time, packet::kTrackEvent, [&](Writer& message) {
      message.add_enum(event::kType, type);
      message.add_uint64(event::kTrack, on_track);
      fill(message);
    });
  }

  // `value(index)` is its value at each level.
  template <class Value>
  void write_counter(uint64_t parent, const std::string& name, const std::vector<Level>& levels, const Value& value) {
    const uint64_t on_track = add_named_track(parent, name, true);
    for (size_t index = 0; index < levels.size() && levels[index].moment.position <= scope_.until; ++index) {
      if (index != 0 && value(index) == value(index - 1)) continue;
      add_event(on_track, event::kCounter, levels[index].moment.time,
                [&](Writer& message) { message.add_uint64(event::kCounterValue, value(index)); });
    }
  }

  void write_device(uint64_t root, const DeviceTimeline& timeline) {
    const std::string place = timeline.device == kHost ? "pinned host" : fmt::format("GPU {}", timeline.device);
    const uint64_t group = add_named_track(root, place);
    const std::vector<Level>& levels = timeline.levels;
    const auto write_total = [&](const char* name, uint64_t Level::* field) {
      write_counter(group, place + " " + name, levels, [&](size_t index) { return levels[index].*field; });
    };
    write_total("requested", &Level::requested);
    write_total("reserved", &Level::reserved);
    if (timeline.sampled) write_total("in use", &Level::in_use);
    for (const auto& [title, bands] : {std::pair("holders", &timeline.holders), {"categories", &timeline.categories}}) {
      const uint64_t parent = bands->empty() ? 0 : add_named_track(group, title);
      for (const Band& band : *bands)
        write_counter(parent, say(band.name), levels, [&](size_t index) { return band.bytes[index]; });
    }
    const uint64_t refusals = timeline.refusals.empty() ? 0 : add_named_track(group, place + " refusals");
    for (const RefusalMark& mark : timeline.refusals) {
      if (mark.moment.position <= scope_.until) write_refusal(refusals, mark);
    }
  }

  void write_refusal(uint64_t on_track, const RefusalMark& mark) {
    add_event(on_track, event::kInstant, mark.moment.time, [&](Writer& message) {
      message.add_string(event::kName, "refused");
      const auto annotate = [&](const char* name) {
        Writer note(message, event::kAnnotation);
        note.add_string(annotation::kName, name);
        return note;
      };
      if (mark.requested) annotate("requested_bytes").add_uint64(annotation::kNumber, *mark.requested);
      annotate("count").add_uint64(annotation::kNumber, mark.count);
      annotate("line").add_string(annotation::kText, inert(name_of(source_.store->stacks()[mark.site])));
    });
  }

  void write_steps(uint64_t root, const std::vector<Step>& steps) {
    const uint64_t end = scope_.until == source_.moment.position ? source_.moment.time : source_.store->end.time;
    const uint64_t on_track = steps.empty() ? 0 : add_named_track(root, "steps");
    for (size_t index = 0; index < steps.size() && steps[index].time <= end; ++index) {
      add_event(on_track, event::kSliceBegin, steps[index].time, [&](Writer& message) {
        message.add_string(event::kName, fmt::format("step {}", steps[index].number));
      });
      add_event(on_track, event::kSliceEnd, index + 1 < steps.size() ? std::min(steps[index + 1].time, end) : end,
                [](Writer&) {});
    }
  }

  Investigation& source_;
  const ExportScope& scope_;
  std::ostream& out_;
  std::string buffer_;
  uint64_t tracks_ = 0;
};

}  // namespace

void export_perfetto(Investigation& source, const ExportScope& scope, std::ostream& out) {
  PerfettoWriter(source, scope, out).write();
}

}  // namespace whyoom
