// Where CPython keeps what a stack walk needs, as byte offsets on 64-bit builds.
#pragma once

#include <initializer_list>

namespace whyoom::recorder {

struct PythonLayout {
  static constexpr int kAbsent = -1;

  int minor = 0;
  bool free_threaded = false;
  int object_header = 16;  // sizeof(PyObject); the type is its last word

  int thread_frame = 0;
  int cframe_frame = kAbsent;  // 3.11 and 3.12 reach the frame through a _PyCFrame

  int frame_previous = 0;
  int frame_code = 0;
  int frame_instruction = 0;  // an index before 3.11, then a pointer
  int frame_owner = kAbsent;
  int frame_is_entry = kAbsent;
  int frame_bytecode_copy = kAbsent;  // which thread's copy of the bytecode runs

  int code_file = 0;
  int code_name = 0;
  int code_first_line = 0;
  int code_line_table = 0;
  int code_bytecode = kAbsent;
  int code_first_traceable = kAbsent;
  int code_bytecode_copies = kAbsent;

  int string_ascii_data = 48;
  int string_compact_data = 72;
  int string_kind_bit = 2;
};

// Each version is the one before it, with what moved. `minor` is 0 for a version that is not known.
constexpr PythonLayout python_layout(int minor, bool free_threaded) {
  if (minor < 6 || minor > 14) return {};
  PythonLayout at{.minor = minor, .free_threaded = free_threaded, .thread_frame = 24};
  at.frame_previous = 24;
  at.frame_code = 32;
  at.frame_instruction = minor == 6 ? 120 : minor == 10 ? 96 : 104;
  at.code_first_line = minor < 8 ? 36 : 40;
  at.code_file = minor < 8 ? 96 : 104;
  at.code_name = at.code_file + 8;
  at.code_line_table = at.code_file + 16;
  if (minor >= 11) {
    at.thread_frame = 56;
    at.cframe_frame = 8;
    at.frame_previous = 48;
    at.frame_instruction = 56;
    at.frame_is_entry = 68;
    at.frame_owner = 69;
    at.code_first_line = 72;
    at.code_file = 112;
    at.code_name = 120;
    at.code_line_table = 136;
    at.code_first_traceable = 168;
    at.code_bytecode = 184;
  }
  if (minor >= 12) {
    at.cframe_frame = 0;
    at.frame_code = 0;
    at.frame_previous = 8;
    at.frame_is_entry = PythonLayout::kAbsent;
    at.frame_owner = 70;
    at.code_first_line = 68;
    at.code_first_traceable = 176 + 8 * (minor - 12);
    at.code_bytecode = 192 + 8 * (minor - 12);
    at.string_ascii_data = 40;
    at.string_compact_data = 56;
  }
  if (minor >= 13) {
    at.thread_frame = 72;
    at.cframe_frame = PythonLayout::kAbsent;
  }
  if (minor >= 14) at.frame_owner = 74;
  if (!free_threaded) return at;

  for (int* after_header :
       {&at.object_header, &at.code_file, &at.code_name, &at.code_first_line, &at.code_line_table, &at.code_bytecode,
        &at.code_first_traceable, &at.string_ascii_data, &at.string_compact_data}) {
    *after_header += 16;
  }
  if (minor >= 14) {
    at.frame_bytecode_copy = 72;
    at.frame_owner = 78;
    at.code_bytecode_copies = 224;
    at.code_bytecode = 232;
    at.string_kind_bit = 8;
  }
  return at;
}

}  // namespace whyoom::recorder
