#include "recorder/trace_writer.h"

#include <thread>

#include "trace_format/size.h"

namespace whyoom::recorder {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kFlushInterval = 2s;

}  // namespace

uint64_t max_size_from_environment() {
  const char* text = getenv("WHYOOM_MAX_SIZE");
  return text != nullptr && *text != 0 ? parse_max_size(text) : kDefaultMaxSize;
}

TraceWriter::TraceWriter(JournalRing& ring, const std::filesystem::path& journal)
    : ring_(ring), journal_view_(show_journal_to_cores(journal, ring.bytes())) {
  restart_image();
}

void TraceWriter::open(const std::filesystem::path& trace, std::string_view process_note,
                       std::optional<uint64_t> max_size) {
  const uint64_t limit = max_size ? *max_size : max_size_from_environment();
  // A journal that was made before the limit was known may be too large to count against it.
  auto file = std::make_shared<BoundedFile>(trace, limit - std::min<uint64_t>(ring_.bytes(), limit / 3));
  process_note_ = process_note;
  const std::string checkpoint = restart_image();
  chunk_.add_note(process_note);
  std::string start = trace_preamble() + chunk_.finish(ring_.tail());
  start += recent_.lasting_notes();
  // The last chunk says where the journal takes over.
  if (ring_.tail() != 0) start += checkpoint.empty() ? chunk_.finish(ring_.tail()) : checkpoint;
  file->append(start);
  file_ = std::move(file);
  ++checkpoints_written;
}

void TraceWriter::close() {
  drain();
  file_.reset();
}

void TraceWriter::set_process(std::string_view process_note) {
  process_note_ = process_note;
  restart_image();
}

void TraceWriter::forget_blocks() {
  drain();
  table_ = {};
  events_ = last_time_ = 0;
  restart_image();
}

// Returns the checkpoint that the image now starts from.
std::string TraceWriter::restart_image() {
  std::string checkpoint = events_ != 0 ? chunk_.checkpoint(table_.checkpoint(), ring_.tail()) : "";
  recent_.restart(process_note_, checkpoint, events_, last_time_, ring_.tail());
  events_at_checkpoint_ = events_;
  bytes_since_checkpoint_ = 0;
  return checkpoint;
}

bool TraceWriter::drain() {
  const uint64_t head = ring_.head();
  while (drain_piece(head) && ring_.tail() != head) {
  }
  return ring_.tail() == head;
}

// Returns whether it got anywhere.
bool TraceWriter::drain_piece(uint64_t head) {
  const uint64_t tail = ring_.tail();
  const uint64_t reached = copy_slots(ring_.slots(), tail, head, Unfinished::kStop, chunk_, ring_.slots().size() / 2);
  if (!chunk_.empty()) write_chunk(reached);
  ring_.release_up_to(reached);

  if (const std::optional<Spill> spill = ring_.take_spill()) {
    spill->copy_to(chunk_);
    write_chunk(reached);
    ring_.spill_written();
    write_checkpoint();
  }
  if (checkpoint_due()) write_checkpoint();
  return reached != tail;
}

void TraceWriter::write_chunk(uint64_t journal_end) {
  for (const Event& event : chunk_.events()) table_[event.heap].apply(event);
  if (!chunk_.events().empty()) last_time_ = chunk_.events().back().time;
  events_ += chunk_.events().size();
  for_each_in(chunk_.notes(), wire::Chunk::notes, [&](std::string_view note) { recent_.on_note(parse_note(note)); });
  const std::string bytes = chunk_.finish(journal_end);
  bytes_since_checkpoint_ += bytes.size();
  recent_.add_chunk(bytes, journal_end);
  if (file_) file_->append(bytes);
}

// Often enough to bound both a replay and the core image; seldom enough to stay a small share of the trace.
bool TraceWriter::checkpoint_due() const {
  constexpr uint64_t kLeastEvents = 1 << 20, kEventsPerLiveBlock = 32;
  constexpr uint64_t kLeastBytes = 2 << 20, kBytesPerLiveBlock = 48;
  const uint64_t live_blocks = table_.block_count();
  return events_ - events_at_checkpoint_ >= std::max(kLeastEvents, live_blocks * kEventsPerLiveBlock) ||
         bytes_since_checkpoint_ >= std::max(kLeastBytes, live_blocks * kBytesPerLiveBlock);
}

void TraceWriter::write_checkpoint() {
  const std::string bytes = chunk_.checkpoint(table_.checkpoint(), ring_.tail());
  recent_.add_checkpoint(bytes, events_, last_time_, ring_.tail());
  if (file_) file_->append(bytes);
  events_at_checkpoint_ = events_;
  bytes_since_checkpoint_ = 0;
  ++checkpoints_written;
}

void TraceWriter::serve(const std::function<bool()>& go_on) {
  bool going = true;
  const auto still_going = [&] { return going = going && go_on(); };
  for (bool behind = false; still_going();) {
    if (!behind) ring_.wait_for_work(kFlushInterval);
    const bool moved = drain_piece(ring_.head());
    behind = ring_.spilling() || ring_.backlog() >= ring_.slots().size() / 4;
    if (behind && !moved) std::this_thread::sleep_for(1ms);
    if (file_ && file_->needs_thinning()) thin(still_going);
  }
  // Another thread may be in the middle of its last record.
  for (int tries = 0; !drain() && tries < 100; ++tries) std::this_thread::sleep_for(1ms);
}

// The journal is drained on the way. When the file has little room left to grow, that is done just often enough for
// the job's threads to wait for room in the journal rather than give up on it.
void TraceWriter::thin(const std::function<bool()>& go_on) {
  constexpr auto kAskInterval = 20ms, kSlowDrainInterval = 100ms;
  const std::shared_ptr<BoundedFile> file = file_;
  Clock::time_point asked = Clock::now();
  Clock::time_point drained = asked;
  file->thin([&](BoundedFile::Room room) {
    const Clock::time_point time = Clock::now();
    if (time - asked >= kAskInterval) {
      asked = time;
      if (!go_on() || file_ != file) return false;
    }
    const bool wanted =
        ring_.backlog() >= ring_.slots().size() / 4 || ring_.spilling() || time - drained >= kFlushInterval;
    const bool allowed = room == BoundedFile::Room::kAmple ||
                         (room == BoundedFile::Room::kScarce && time - drained >= kSlowDrainInterval);
    if (wanted && allowed) {
      drained = time;
      const uint64_t sip = ring_.tail() + ring_.slots().size() / 32;
      // A note may be longer than a sip.
      if (room == BoundedFile::Room::kAmple || !drain_piece(std::min(sip, ring_.head()))) drain_piece(ring_.head());
    }
    return true;
  });
}

}  // namespace whyoom::recorder
