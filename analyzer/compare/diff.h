// Where two runs differ in what they hold.
#pragma once

#include "analyzer/analyze.h"

namespace whyoom {

struct DiffRow {
  // What the input cannot show is absent.
  struct Side {
    std::optional<int64_t> bytes;
    std::optional<uint64_t> count;
    std::optional<Frame> frame;
  };

  Message name;
  Side a;
  Side b;
  Message op = {};                   // of a line, the one that differs most
  std::optional<RowKind> kind = {};  // of a ledger's row

  std::optional<int64_t> delta() const {
    return a.bytes && b.bytes ? std::optional(*b.bytes - *a.bytes) : std::nullopt;
  }
};

struct Diff {
  const Report& a;
  const Report& b;
  // Largest difference first, but the ledger is in its own order.
  std::vector<DiffRow> lines;
  std::vector<DiffRow> ops;
  std::vector<DiffRow> shapes;
  std::vector<DiffRow> categories;
  std::vector<DiffRow> ledger;
};

// What the holders of a report have in all. None if its input does not show them.
std::optional<uint64_t> held_bytes(const Report& report);

// Compares the moments on show. The result refers to both reports.
Diff compare_runs(Investigation& a, Investigation& b);

}  // namespace whyoom
