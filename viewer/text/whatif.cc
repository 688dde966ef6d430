#include "viewer/text/whatif.h"

#include <algorithm>

#include "analyzer/symbols/packages.h"
#include "viewer/wording/wording.h"

namespace whyoom {
namespace {

std::string describe_forecast(const Forecast& forecast) {
  if (!forecast.largest_batch) return "Memory does not depend on the batch in these two runs.";
  if (!forecast.outcome) return "Not even a batch of 1 would fit.";
  return fmt::format("The largest batch that should fit is {}, from runs at {} and {}.", *forecast.largest_batch,
                     forecast.batches[0], forecast.batches[1]);
}

void print_answer(Page& page, const WhatIf& result) {
  if (result.forecast) return page.prose({describe_forecast(*result.forecast), Ink::kBold});
  const Outcome& answer = *result.answer;
  if (answer.name.key == result.unchanged->name.key) return;
  page.prose({fmt::format("With {}, the job {}. The pool peaks at {}, against {} as recorded.", say(answer.name),
                          say(summarise(answer)), format_bytes(answer.peak_reserved),
                          format_bytes(result.unchanged->peak_reserved)),
              answer.stop ? Ink::kAlarm : Ink::kGood});
}

void print_table(Page& page, const WhatIf& result) {
  std::vector<const Outcome*> rows{&*result.unchanged};
  if (result.answer && result.answer->name.key != result.unchanged->name.key) rows.push_back(&*result.answer);
  for (const Outcome& outcome : result.alternatives) rows.push_back(&outcome);
  size_t width = 0;
  for (const Outcome* row : rows) width = std::max(width, say(row->name).size());
  page.gap();
  page.row({{fmt::format("{:<{}}  {:>13}", "Replay", width + 2, "peak reserved"), Ink::kBold}});
  for (const Outcome* row : rows) {
    const bool is_recorded_failure = row == rows.front() && row->stop;
    page.row({{fmt::format("  {:<{}}  {:>13}  ", say(row->name), width, format_bytes(row->peak_reserved))},
              {is_recorded_failure ? "fails, asking for " + format_bytes(row->stop->bytes) : say(summarise(*row)),
               row->stop ? Ink::kAlarm : Ink::kPlain}});
  }
}

void print_smallest(Page& page, const WhatIf& result) {
  const SmallestCard& smallest = *result.smallest;
  page.gap();
  page.prose({fmt::format(
      "The smallest pool that {} is {}{}.", result.recorded_failure ? "gets past the failed request" : "fits",
      format_bytes(smallest.pool),
      smallest.card ? fmt::format(", on a card of {} with nothing else on it", format_bytes(*smallest.card))
                    : ". The card must also hold the context, whose size this input does not show")});
}

}  // namespace

Json to_json(const Outcome& outcome) {
  Json stop;
  if (outcome.stop) {
    stop = {{"time", seconds(outcome.stop->time)},
            {"requested_bytes", outcome.stop->bytes},
            {"earlier", outcome.stop->earlier},
            {"outside_pool", outcome.stop->outside}};
  }
  return {{"name", say(outcome.name)},
          {"summary", say(summarise(outcome))},
          {"capacity_bytes", to_json(outcome.capacity)},
          {"peak_reserved_bytes", outcome.peak_reserved},
          {"peak_allocated_bytes", outcome.peak_allocated},
          {"fits", !outcome.stop},
          {"passes_failure", to_json(outcome.passes_failure)},
          {"spare_bytes", to_json(outcome.spare)},
          {"retries", outcome.retries},
          {"fails_at", stop}};
}

Json to_json(const WhatIf& result) {
  Json json{{"schema", kJsonSchema}, {"reproduced", !result.obstacle}, {"not_replayed", to_json(result.obstacle)}};
  Json answer = to_json(result.answer.value_or(Outcome()));
  for (Json& value : answer) value = result.answer ? value : Json();
  json.update(answer);
  json["recorded"] = {{"trace", result.trace},
                      {"device", result.device},
                      {"framework", result.framework},
                      {"failed", result.recorded_failure},
                      {"requests", result.requests},
                      {"peak_requested_bytes", result.recorded_peak.requested},
                      {"peak_reserved_bytes", result.recorded_peak.reserved}};
  json["unchanged"] = result.unchanged ? to_json(*result.unchanged) : Json();
  json["alternatives"] = to_json(result.alternatives);
  json["smallest"] = result.smallest
                         ? Json{{"pool_bytes", result.smallest->pool}, {"card_bytes", to_json(result.smallest->card)}}
                         : Json();
  json["forecast"] = result.forecast ? Json{{"batches", result.forecast->batches},
                                            {"largest_batch", to_json(result.forecast->largest_batch)},
                                            {"paired_share", result.forecast->paired_share}}
                                     : Json();
  json["notes"] = say(result.notes);
  return json;
}

std::string render_text(const WhatIf& result, const TextStyle& style) {
  Page page(style);
  if (result.obstacle) {
    page.prose({fmt::format("Nothing is predicted, because {}.", say(result.obstacle)), Ink::kAlarm});
  } else {
    print_answer(page, result);
    print_table(page, result);
    if (result.smallest) print_smallest(page, result);
    page.gap();
    const std::optional<uint64_t>& capacity = result.unchanged->capacity;
    page.prose({fmt::format("The model of {}'s pool on GPU {} reproduces the recording ({}).{}",
                            title_of(result.framework), result.device, format_count(result.requests, "request"),
                            capacity ? fmt::format(" The pool could take {}.", format_bytes(*capacity)) : "")});
  }
  for (const std::string& note : say(result.notes)) page.prose({note}, {"Note: ", Ink::kDim});
  page.line("Trace: {}", result.trace);
  return std::move(page).finish();
}

}  // namespace whyoom
