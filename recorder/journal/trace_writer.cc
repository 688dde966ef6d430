#include "recorder/journal/trace_writer.h"

#include <thread>

#include "trace_format/size.h"

namespace whyoom::recorder {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kFlushInterval = 500ms;
constexpr auto kRetryInterval = 100ms;
constexpr auto kLongestWriteNow = 100ms;
// A folder that was renamed may come back, and one that is being deleted must not gain a file meanwhile.
constexpr auto kLostTracePatience = 3s;

}  // namespace

uint64_t max_size_from_environment() {
  const char* text = getenv("WHYOOM_MAX_SIZE");
  return text != nullptr && *text != 0 ? parse_max_size(text) : kDefaultMaxSize;
}

void TraceWriter::open(const std::filesystem::path& trace, std::string_view process_note,
                       std::optional<uint64_t> max_size) {
  const uint64_t limit = max_size ? *max_size : max_size_from_environment();
  // A journal that was made before the limit was known may be too large to count against it.
  auto file = std::make_shared<BoundedFile>(trace, limit - std::min<uint64_t>(ring_.bytes(), limit / 3));
  process_note_ = process_note;
  const std::string checkpoint = restart_image();
  std::string start = trace_start();
  start += recent_.lasting_notes();
  // The last chunk says where the journal takes over.
  if (taken_ != 0) start += checkpoint.empty() ? chunk_.finish(taken_) : checkpoint;
  file->append(start);
  stalled_ = !file->flush();
  file_ = std::move(file);
  ++checkpoints_written;
}

std::string TraceWriter::trace_start() {
  chunk_.add_note(process_note_);
  return trace_preamble() + chunk_.finish(taken_);
}

void TraceWriter::close() {
  hurried_ = true;
  drain();
  file_.reset();
  flush();
}

void TraceWriter::check_written() const {
  if (stalled_) throw std::system_error(*file_->trouble());
}

void TraceWriter::write_now() {
  const uint64_t end = ring_.head();
  hurried_ = true;
  ring_.wake_writer();
  for (const auto deadline = Clock::now() + kLongestWriteNow;
       ring_.tail() < end && !stalled_ && Clock::now() < deadline;) {
    std::this_thread::sleep_for(50us);
  }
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
  std::string checkpoint = events_ != 0 ? chunk_.checkpoint(table_.checkpoint(), taken_) : "";
  recent_.restart(process_note_, checkpoint, events_, last_time_, taken_);
  events_at_checkpoint_ = events_;
  bytes_since_checkpoint_ = 0;
  return checkpoint;
}

bool TraceWriter::drain() {
  const uint64_t head = ring_.head();
  while (drain_piece(head) && ring_.tail() != head) {
  }
  return ring_.tail() == head && !stalled_;
}

// Returns whether it got anywhere.
bool TraceWriter::drain_piece(uint64_t head) {
  const uint64_t tail = ring_.tail();
  if (!flush()) return false;
  taken_ = copy_slots(ring_.slots(), taken_, head, Unfinished::kStop, chunk_, ring_.slots().size() / 2);
  if (!chunk_.empty()) write_chunk();
  if (!flush()) return false;

  if (const std::optional<Spill> spill = ring_.take_spill()) {
    spill->copy_to(chunk_);
    spill_taken_ = true;
    write_chunk();
    write_checkpoint();
  }
  if (checkpoint_due()) write_checkpoint();
  flush();
  return taken_ != tail;
}

// Slots are freed only once their records are in the file, so that a kill at any time loses none.
bool TraceWriter::flush() {
  if (file_ && !file_->flush()) {
    const std::optional<Clock::duration> lost_for = file_->lost_for();
    if (lost_for && (hurried_ || *lost_for >= kLostTracePatience)) replace_lost_trace();
    stalled_ = !lost_for || !file_->flush();
    if (stalled_) return false;
  }
  stalled_ = false;
  ring_.release_up_to(taken_);
  if (std::exchange(spill_taken_, false)) ring_.spill_written();
  return true;
}

// From the core image, which says what it lacks.
void TraceWriter::replace_lost_trace() {
  if (recent_.chunks().size() > file_->limit() / 2) restart_image();
  std::string trace = trace_start();
  trace += recent_.chunks();
  file_->replace(trace + chunk_.finish(taken_));
}

void TraceWriter::write_chunk() {
  for (const Event& event : chunk_.events()) table_[event.heap].apply(event);
  if (!chunk_.events().empty()) last_time_ = chunk_.events().back().time;
  events_ += chunk_.events().size();
  for_each_in(chunk_.notes(), wire::Chunk::notes, [&](std::string_view note) { recent_.on_note(parse_note(note)); });
  const std::string bytes = chunk_.finish(taken_);
  bytes_since_checkpoint_ += bytes.size();
  recent_.add_chunk(bytes, taken_);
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
  const std::string bytes = chunk_.checkpoint(table_.checkpoint(), taken_);
  recent_.add_checkpoint(bytes, events_, last_time_, taken_);
  if (file_) file_->append(bytes);
  events_at_checkpoint_ = events_;
  bytes_since_checkpoint_ = 0;
  ++checkpoints_written;
}

void TraceWriter::serve(const std::function<bool()>& go_on) {
  bool going = true;
  const auto still_going = [&] { return going = going && go_on(); };
  for (bool behind = false; still_going();) {
    if (!behind) ring_.wait_for_work(stalled_ ? kRetryInterval : kFlushInterval);
    const bool moved = drain_piece(ring_.head());
    behind = !stalled_ && (ring_.spilling() || ring_.backlog() >= ring_.slots().size() / 4 || (hurried_ && moved));
    if (moved || ring_.backlog() == 0) hurried_ = false;
    if (behind && !moved) std::this_thread::sleep_for(1ms);
    if (file_ && file_->needs_thinning()) thin(still_going);
  }
  hurried_ = true;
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
    const bool wanted = hurried_.exchange(false) || ring_.backlog() >= ring_.slots().size() / 4 || ring_.spilling() ||
                        time - drained >= kFlushInterval;
    const bool allowed = room == BoundedFile::Room::kAmple ||
                         (room == BoundedFile::Room::kScarce && time - drained >= kSlowDrainInterval);
    if (wanted && allowed) {
      drained = time;
      const uint64_t piece_end = taken_ + ring_.slots().size() / 32;
      // A note may be longer than such a piece.
      if (room == BoundedFile::Room::kAmple || !drain_piece(std::min(piece_end, ring_.head())))
        drain_piece(ring_.head());
    }
    return true;
  });
}

}  // namespace whyoom::recorder
