#include "trace_format/reader.h"

#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <iostream>
#include <optional>
#include <protozero/pbf_reader.hpp>

#include "trace_format/chunk_writer.h"
#include "trace_format/files.h"
#include "trace_format/journal.h"
#include "trace_format/progress.h"
#include "trace_format/shared_journal.h"

namespace whyoom {
namespace {

namespace fs = std::filesystem;

constexpr char kVersionTag = wire::Trace::version << 3;
constexpr size_t kPreambleBytes = kTraceMagic.size() + 2;

struct JournalCopy {
  JournalHeader header;
  std::vector<JournalSlot> ring;
  bool still;  // nothing was added while it was read
};

std::optional<JournalCopy> copy_journal(const SharedJournal& journal, uint64_t id) {
  JournalCopy copy{journal.header(), {}, false};
  if (id == 0 || copy.header.id != id || copy.header.slots != journal.slots().size()) return std::nullopt;
  copy.ring.assign(journal.slots().begin(), journal.slots().end());
  copy.still = __atomic_load_n(&journal.header().head, __ATOMIC_ACQUIRE) == copy.header.head;
  return copy;
}

// Release 0.2.0 kept the journal in a file. So does `attach`, for a job that died in a container.
std::optional<JournalCopy> copy_journal(const fs::path& path, uint64_t id) {
  std::error_code error;
  if (id == 0 || !fs::is_regular_file(path, error)) return std::nullopt;
  std::ifstream file(path, std::ios::binary);
  JournalCopy copy{};
  JournalHeader& header = copy.header;
  if (!file.read(reinterpret_cast<char*>(&header), sizeof header) || !header.valid() || header.id != id) {
    return std::nullopt;
  }
  copy.ring.resize(header.slots);
  file.read(reinterpret_cast<char*>(copy.ring.data()), header.slots * sizeof(JournalSlot));
  JournalHeader after{};
  if (!file.seekg(0).read(reinterpret_cast<char*>(&after), sizeof after)) return std::nullopt;
  copy.still = after.head == header.head;
  return copy;
}

}  // namespace

struct TraceFile::Decoder {
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

TraceFile::TraceFile(const fs::path& path) : TraceFile(path, {nullptr, fclose}) {}

TraceFile::TraceFile(const fs::path& path, OwnedFile file)
    : path_(path), file_(std::move(file)), decoder_(std::make_unique<Decoder>()) {
  const bool by_path = !file_;
  do {
    if (by_path) open_file();
    load();
    // A running job has thinned the trace meanwhile, so its journal goes on from the new file.
  } while (by_path && journal_ != Journal::kComplete && replaced());
}

void TraceFile::load() {
  frames_.clear();
  journal_chunk_.clear();
  journal_ = Journal::kAbsent;
  check_preamble();
  index_frames();
  if (frames_.empty()) return;
  TraceChunk first;
  read_chunk(0, first);
  if (first.notes().empty() || !first.notes()[0].has_process()) fail("damaged: it does not describe its process");
  process_ = first.notes()[0].process();
  recover_journal();
}

TraceFile::~TraceFile() = default;

bool TraceFile::replaced() const {
  struct stat opened{};
  struct stat named{};
  return fstat(fileno(file_.get()), &opened) == 0 && stat(path_.c_str(), &named) == 0 && S_ISREG(named.st_mode) &&
         opened.st_ino != named.st_ino && path_ != "-";
}

void TraceFile::follow(bool last) {
  if (last) return load();
  journal_chunk_.clear();
  index_frames();
}

void TraceFile::fail(const std::string& cause) const { throw InputError(path_.string() + ": " + cause); }

void TraceFile::open_file() {
  file_.reset(path_ == "-" ? fdopen(dup(STDIN_FILENO), "rb") : fopen(path_.c_str(), "rbe"));
  struct stat status{};
  if (!file_ || fstat(fileno(file_.get()), &status) != 0) fail(std::strerror(errno));
  if (S_ISREG(status.st_mode)) return;
  // A trace is read more than once, which a pipe does not allow.
  decltype(file_) copy(std::tmpfile(), fclose);
  char buffer[1 << 16];
  for (bool first = true; copy; first = false) {
    const size_t count = fread(buffer, 1, sizeof buffer, file_.get());
    if (ferror(file_.get()) || fwrite(buffer, 1, count, copy.get()) != count) fail(std::strerror(errno));
    if (count < sizeof buffer || (first && !std::string_view(buffer, count).starts_with(kTraceMagic))) break;
  }
  if (!copy || fflush(copy.get()) != 0) fail(std::strerror(errno));
  file_ = std::move(copy);
}

std::string TraceFile::read_bytes(uint64_t offset, uint64_t size) const {
  std::string bytes(size, '\0');
  const ssize_t count = pread(fileno(file_.get()), bytes.data(), size, static_cast<off_t>(offset));
  if (count < 0) fail(std::strerror(errno));
  bytes.resize(count);
  return bytes;
}

void TraceFile::check_preamble() {
  const std::string start = read_bytes(0, kPreambleBytes);
  whole_bytes_ = start.size();
  if (start.empty()) fail("the file is empty");
  if (trace_preamble().starts_with(start)) return;
  if (start.size() == kPreambleBytes && start.starts_with(std::string(kTraceMagic) + kVersionTag)) {
    fail("trace format version " + std::to_string(static_cast<uint8_t>(start.back())) + ", but this whyoom reads " +
         std::to_string(kTraceVersion) + "; upgrade whyoom");
  }
  if (start.starts_with("whyoomj")) fail("this is a journal; give the .whyoom file beside it");
  fail("not a whyoom trace");
}

void TraceFile::index_frames() {
  struct stat status{};
  if (fstat(fileno(file_.get()), &status) != 0) fail(std::strerror(errno));
  const uint64_t file_bytes = status.st_size;
  while (whole_bytes_ < file_bytes) {
    const std::string prefix = read_bytes(whole_bytes_, 1 + protozero::max_varint_length);
    if (prefix.empty() || prefix[0] != kChunkTag) {
      // A machine that went down can leave zeros where the last write was to go.
      const uint64_t rest = file_bytes - whole_bytes_;
      if (rest < kMaxChunkBytes && read_bytes(whole_bytes_, rest).find_first_not_of('\0') == std::string::npos) return;
      fail("damaged: no chunk starts at byte " + std::to_string(whole_bytes_));
    }
    const char* cursor = prefix.data() + 1;
    uint64_t size = 0;
    try {
      size = protozero::decode_varint(&cursor, prefix.data() + prefix.size());
    } catch (const protozero::end_of_buffer_exception&) {
      return;
    } catch (const protozero::exception&) {
      size = kMaxChunkBytes + 1;
    }
    if (size > kMaxChunkBytes) fail("damaged: the chunk at byte " + std::to_string(whole_bytes_) + " is over 1 GiB");
    const uint64_t offset = whole_bytes_ + (cursor - prefix.data());
    if (offset + size > file_bytes) return check_cut_frame({offset, size});
    frames_.push_back({offset, size});
    whole_bytes_ = offset + size;
  }
}

// A damaged length would pass for a cut, and hide all that follows it.
void TraceFile::check_cut_frame(Frame claimed) const {
  const std::string rest = read_bytes(claimed.offset, claimed.size);
  const size_t actual = ZSTD_findFrameCompressedSize(rest.data(), rest.size());
  const uint32_t magic = ZSTD_MAGICNUMBER;
  const bool starts_as_frame = std::memcmp(rest.data(), &magic, std::min(rest.size(), sizeof magic)) == 0;
  if (!starts_as_frame || (!ZSTD_isError(actual) && actual != claimed.size)) {
    fail("damaged: the chunk at byte " + std::to_string(whole_bytes_) + " has a wrong length");
  }
}

void TraceFile::append(std::unique_ptr<TraceFile> rest) {
  if (appended_) return appended_->append(std::move(rest));
  appended_ = std::move(rest);
}

void TraceFile::read_chunk(size_t index, TraceChunk& chunk) const {
  progress::set(index, chunk_count());
  if (appended_ && index >= own_chunks()) return appended_->read_chunk(index - own_chunks(), chunk);
  if (index == frames_.size()) {
    protozero::pbf_reader field(journal_chunk_);
    field.next();
    const protozero::data_view frame = field.get_view();
    return decode({frame.data(), frame.size()}, chunk, "its journal");
  }
  const Frame& frame = frames_.at(index);
  decode(read_bytes(frame.offset, frame.size), chunk, "the chunk at byte " + std::to_string(frame.offset));
}

void TraceFile::decode(std::string_view frame, TraceChunk& chunk, const std::string& where) const {
  const auto damaged = [&](const std::string& how) { fail("damaged: " + where + " " + how); };
  const uint64_t size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size > kMaxChunkBytes) damaged("is not a zstd frame of at most 1 GiB");
  std::string& buffer = chunk.bytes();
  buffer.resize(size);
  const size_t result = ZSTD_decompressDCtx(decoder_->context.get(), buffer.data(), size, frame.data(), frame.size());
  if (ZSTD_isError(result)) damaged(std::string("cannot be decompressed (") + ZSTD_getErrorName(result) + ")");
  try {
    chunk.parse();
  } catch (const InputError& error) {
    damaged(error.what());
  }
}

void TraceFile::recover_journal() {
  const std::optional<SharedJournal> shared = SharedJournal::open(process_.journal_key());
  std::optional<JournalCopy> copy = shared ? copy_journal(*shared, process_.journal_id()) : std::nullopt;
  remove_journal_ = [shared] { shared->remove(); };
  for (const fs::path& path : {fs::path(path_.string() + kJournalSuffix), fs::path(process_.journal_path())}) {
    if (copy) break;
    copy = copy_journal(path, process_.journal_id());
    remove_journal_ = [path] { fs::remove(path); };
  }
  if (!copy) remove_journal_ = nullptr;
  // A slot is reused, and a journal removed, only once it is in the file. So the file is indexed again after the copy.
  if (process_.journal_id() != 0) index_frames();
  TraceChunk last;
  read_chunk(frames_.size() - 1, last);
  journal_end_ = last.journal_end();
  if (!copy) return;

  JournalTail tail =
      read_tail(copy->header, copy->ring, journal_end_, copy->still ? Unfinished::kSkip : Unfinished::kStop);
  journal_ = tail.complete ? Journal::kComplete : Journal::kIncomplete;
  journal_chunk_ = std::move(tail.chunk);
  journal_end_ = tail.end;
}

void TraceFile::seal(const std::vector<std::string>& notes) const {
  if (frames_.empty()) return;
  ChunkWriter chunk;
  for (const std::string& note : notes) chunk.add_note(note);
  write_end_of_file(path_, whole_bytes_, journal_chunk_ + chunk.finish(journal_end_));
  if (remove_journal_) remove_journal_();
  fs::remove(path_.string() + kThinnedCopySuffix);
}

}  // namespace whyoom
