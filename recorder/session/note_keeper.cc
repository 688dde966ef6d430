#include "recorder/session/note_keeper.h"

namespace whyoom::recorder {
namespace {

using wire::Note;

constexpr size_t kBatchBytes = 128 << 10;

bool is_essential(uint32_t body) {
  return body == Note::process || body == Note::device || body == Note::heap || body == Note::framework ||
         body == Note::audit || body == Note::exit;
}

}  // namespace

bool is_passing(uint32_t body) {
  return body == Note::refusal || body == Note::sample || body == Note::host_memory || body == Note::step;
}

void NoteKeeper::add(const NoteView& note) {
  if (note.body == Note::tensor && used_ >= budget_ / 2) return;
  if (used_ < budget_ || is_essential(note.body)) {
    chunk_.add_note(encode_note(note));
  } else if (!std::exchange(warned_, true)) {
    chunk_.add_note(encode_note(Note::warning, 0, [](Fields& warning) {
      warning.add_text(wire::Warning::text, "The job had more stacks than could be kept, so some blocks show none.");
    }));
  }
  if (chunk_.notes().size() >= kBatchBytes) pack();
}

void NoteKeeper::pack() {
  if (chunk_.empty()) return;
  const std::string bytes = chunk_.finish(0);
  used_ += bytes.size();
  packed_ += bytes;
}

std::string NoteKeeper::take() {
  pack();
  return take_packed();
}

}  // namespace whyoom::recorder
