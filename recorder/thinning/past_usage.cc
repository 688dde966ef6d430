#include "recorder/thinning/past_usage.h"

namespace whyoom::recorder {
namespace {

using Interval = PastUsage::Interval;

constexpr size_t kMostIntervals = 1024;
constexpr std::pair<uint32_t, uint64_t Interval::*> kColumns[] = {
    {wire::PastUsage::least_requested, &Interval::least_requested},
    {wire::PastUsage::most_requested, &Interval::most_requested},
    {wire::PastUsage::most_reserved, &Interval::most_reserved}};

Interval level(const Totals& totals) { return {totals.requested, totals.requested, totals.reserved}; }

Interval joined(const Interval& a, const Interval& b) {
  return {std::min(a.least_requested, b.least_requested), std::max(a.most_requested, b.most_requested),
          std::max(a.most_reserved, b.most_reserved)};
}

}  // namespace

void PastUsage::on_definition(const NoteView& note) {
  const std::string_view fields = note.fields;
  if (note.body == wire::Note::process) {
    missed_driver_blocks_ = number_in(fields, wire::Process::missed_driver_blocks) != 0;
  } else if (note.body == wire::Note::heap) {
    define_heap(fields);
  } else if (note.body == wire::Note::label && !bytes_in(fields, wire::Label::placeholder).empty()) {
    baseline_labels_.insert(number_in(fields, wire::Label::id));
  } else if (note.body == wire::Note::site && baseline_labels_.contains(number_in(fields, wire::Site::label))) {
    baseline_sites_.insert(number_in(fields, wire::Site::id));
  }
}

void PastUsage::define_heap(std::string_view fields) {
  const auto id = static_cast<uint16_t>(number_in(fields, wire::Heap::id));
  if (id >= heaps_.size()) heaps_.resize(id + 1);
  heaps_[id] = {protozero::decode_zigzag32(number_in(fields, wire::Heap::device)),
                static_cast<Memory>(number_in(fields, wire::Heap::memory)),
                !bytes_in(fields, wire::Heap::framework).empty()};
}

PastUsage::Gauge& PastUsage::gauge(int device, Layer layer) {
  Gauge& found = gauges_[{device, layer}];
  found.timeline.resize(intervals_);
  return found;
}

PastUsage::Account& PastUsage::account_of(uint16_t id) {
  if (id >= accounts_.size()) accounts_.resize(id + 1);
  std::optional<Account>& account = accounts_[id];
  if (account) return *account;
  const Heap definition = heap(id);
  const HeapAccount added(definition.memory, definition.is_pool);
  return account.emplace(Account{added,
                                 {&gauge(definition.device, added.layer()),
                                  added.also_driver() ? &gauge(definition.device, Layer::DRIVER_LAYER) : nullptr}});
}

PastUsage::Account& PastUsage::count(const Event& event) {
  Account& account = account_of(event.heap);
  const Totals change = account.heap.apply(table_[event.heap], event);
  for (Gauge* gauge : account.gauges) {
    if (gauge != nullptr) gauge->current += change;
  }
  return account;
}

void PastUsage::measure(Gauge& gauge, Place place, uint64_t time) const {
  gauge.timeline.back() = joined(gauge.timeline.back(), level(gauge.current));
  gauge.peak_allocated = std::max(gauge.peak_allocated, gauge.current.allocated);
  if (gauge.current.requested <= gauge.peak_requested) return;
  gauge.peak_requested = gauge.current.requested;
  gauge.peak.place = place;
  gauge.peak.replay_from = last_checkpoint_;
  gauge.peak.time = time;
  gauge.peak_is_new = true;
}

void PastUsage::apply(const Event& event, Place after) {
  if (event.time >= intervals_ * interval_us_) advance_to(event.time);
  for (Gauge* gauge : count(event).gauges) {
    if (gauge == nullptr) break;
    gauge->allocations += event.kind == EventKind::ALLOC && !baseline_sites_.contains(event.site);
    measure(*gauge, after, event.time);
  }
}

void PastUsage::load_checkpoint(std::span<const Event> checkpoint, uint64_t offset) {
  table_.clear();
  accounts_.clear();
  last_checkpoint_ = offset;
  for (auto& [key, gauge] : gauges_) gauge.current = {};
  uint64_t time = 0;
  for (const Event& event : checkpoint) {
    count(event);
    time = std::max(time, event.time);
  }
  for (auto& [key, gauge] : gauges_) measure(gauge, {offset, 0, 0}, time);
}

void PastUsage::advance_to(uint64_t time) {
  while (time >= intervals_ * interval_us_) {
    const size_t wanted = std::min<uint64_t>(time / interval_us_ + 1, kMostIntervals);
    const bool halve = intervals_ == kMostIntervals;
    for (auto& [key, gauge] : gauges_) {
      std::vector<Interval>& line = gauge.timeline;
      for (size_t index = 0; halve && index < kMostIntervals / 2; ++index) {
        line[index] = joined(line[2 * index], line[2 * index + 1]);
      }
      line.resize(halve ? kMostIntervals / 2 : wanted, level(gauge.current));
    }
    intervals_ = halve ? kMostIntervals / 2 : wanted;
    if (halve) interval_us_ *= 2;
  }
}

uint64_t PastUsage::tracked(int device) const {
  const auto reserved = [&](Layer layer) {
    const auto found = gauges_.find({device, layer});
    return found != gauges_.end() ? found->second.current.reserved : 0;
  };
  std::map<Layer, std::vector<const HeapState*>> layers;
  for (size_t id = 0; missed_driver_blocks_ && id < accounts_.size(); ++id) {
    const std::optional<Account>& account = accounts_[id];
    if (account && heap(id).device == device) layers[account->heap.layer()].push_back(&table_.heaps()[id]);
  }
  const uint64_t unbacked = unbacked_bytes(layers[Layer::POOL_LAYER], layers[Layer::DRIVER_LAYER]);
  const bool can_unmap = !missed_driver_blocks_ && std::ranges::any_of(heaps_, [&](const Heap& defined) {
    return defined.device == device && defined.memory == Memory::VIRTUAL;
  });
  return tracked_bytes(reserved(Layer::POOL_LAYER), reserved(Layer::DRIVER_LAYER), unbacked, can_unmap);
}

void PastUsage::load_summary(std::string_view thinned) {
  using Field = wire::PastUsage;
  interval_us_ = std::max<uint64_t>(number_in(thinned, wire::Thinned::interval_us), 1);
  for_each_in(thinned, wire::Thinned::usage, [&](std::string_view usage) {
    Gauge& past = gauge(protozero::decode_zigzag32(number_in(usage, Field::device)),
                        static_cast<Layer>(number_in(usage, Field::layer)));
    past.allocations = number_in(usage, Field::allocations);
    past.peak_allocated = number_in(usage, Field::peak_allocated);
    past.timeline.resize(kMostIntervals);
    for (const auto& [field, column] : kColumns) {
      const std::string_view packed = bytes_in(usage, field);
      intervals_ = 0;
      for (const char* cursor = packed.begin(); cursor != packed.end();) {
        past.timeline.at(intervals_++).*column = protozero::decode_varint(&cursor, packed.end());
      }
    }
  });
  for (auto& [key, gauge] : gauges_) gauge.timeline.resize(intervals_);
}

void PastUsage::write_summary(Fields& thinned) const {
  using Field = wire::PastUsage;
  thinned.add_uint64(wire::Thinned::interval_us, interval_us_);
  for (const auto& [key, gauge] : gauges_) {
    std::string message;
    Fields usage(message);
    usage.add_sint32(Field::device, key.first);
    usage.add_enum(Field::layer, static_cast<int>(key.second));
    usage.add_uint64(Field::allocations, gauge.allocations);
    usage.add_uint64(Field::peak_allocated, gauge.peak_allocated);
    for (const auto& [field, column] : kColumns) {
      protozero::packed_field_uint64 packed(usage, field);
      for (const Interval& interval : gauge.timeline) packed.add_element(interval.*column);
    }
    thinned.add_message(wire::Thinned::usage, message);
  }
}

}  // namespace whyoom::recorder
