#include "trace_format/secret_signs.h"

#include <algorithm>
#include <span>
#include <string>
#include <vector>

namespace whyoom {
namespace {

using Words = std::span<const std::string_view>;

// People choose these themselves, so even a number may be one.
constexpr std::string_view kPasswordWords[] = {"pass",     "passcode", "passphrase", "passwd",
                                               "password", "pw",       "pwd",        "secret"};
constexpr std::string_view kTokenWords[] = {"auth",        "authorization", "bearer", "cookie", "cred",    "credential",
                                            "credentials", "creds",         "dsn",    "jwt",    "key",     "keys",
                                            "login",       "oauth",         "pat",    "sas",    "secrets", "sig",
                                            "signature",   "token",         "webhook"};
// For names whose words are run together, such as PGPASSWORD.
constexpr std::string_view kPasswordEndings[] = {"dbpass", "passphrase", "passwd", "password", "secret"};
constexpr std::string_view kTokenEndings[] = {"accesskey", "apikey",     "appkey",    "authkey",
                                              "hfkey",     "licensekey", "masterkey", "privatekey",
                                              "secretkey", "token",      "wandbkey"};
// A name that ends with one of these says something about a secret, and is not the secret.
constexpr std::string_view kDescribingWords[] = {
    "budget",  "column", "count",   "dim",    "dir",    "dropout", "dtype",    "env",   "field",  "file",  "format",
    "id",      "ids",    "index",   "len",    "length", "level",   "limit",    "mask",  "method", "mode",  "name",
    "pattern", "path",   "pooling", "prefix", "ratio",  "size",    "strategy", "style", "type",   "weight"};
// Before "token", "key" or "pass", these give it its meaning in machine learning.
constexpr std::string_view kOrdinaryQualifiers[] = {
    "backward", "bos",  "cache",   "caption", "class",  "cls",    "column",      "data",        "dict",   "end",
    "eos",      "eot",  "forward", "group",   "image",  "init",   "initializer", "input",       "label",  "mask",
    "metric",   "n",    "new",     "num",     "output", "pad",    "per",         "placeholder", "prompt", "query",
    "sep",      "sort", "special", "start",   "stop",   "target", "text",        "unk"};
constexpr std::string_view kPublicIdWords[] = {"checksum", "commit",   "digest", "hash",  "md5",
                                               "rev",      "revision", "sha",    "sha256"};
constexpr std::string_view kPlainValues[] = {"", "auto", "false", "no", "none", "null", "off", "on", "true", "yes"};
constexpr std::string_view kSchemeWords[] = {"basic", "bearer"};

constexpr std::string_view kTokenPrefixes[] = {
    "AIza", "AKIA", "ASIA",        "dapi",     "dckr_pat_", "eyJ",   "gho_",  "ghp_",   "ghr_",
    "ghs_", "ghu_", "github_pat_", "glpat-",   "gsk_",      "hf_",   "npm_",  "nvapi-", "pypi-",
    "r8_",  "sk-",  "sk_live_",    "sk_test_", "wandb_v1_", "xapp-", "xoxb-", "xoxp-",  "ya29"};

bool has_word(Words words, std::string_view word) { return std::ranges::find(words, word) != words.end(); }
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_upper(char letter) { return letter >= 'A' && letter <= 'Z'; }
bool is_lower(char letter) { return letter >= 'a' && letter <= 'z'; }
bool is_hex(char letter) { return is_digit(letter) || ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'f'); }

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = is_upper(letter) ? static_cast<char>(letter | 0x20) : letter;
  return lower;
}

// "hfAPIKey2" gives hf, api and key.
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  for (size_t at = 0, end = 0; at < name.size(); at = std::max(end, at + 1)) {
    for (end = at; end < name.size() && is_upper(name[end]);) ++end;
    if (end - at > 1 && end < name.size() && is_lower(name[end])) {
      --end;
    } else {
      while (end < name.size() && is_lower(name[end])) ++end;
    }
    if (end != at) words.push_back(lower_case(name.substr(at, end - at)));
  }
  return words;
}

enum class Secrecy { kNone, kToken, kPassword };

Secrecy secrecy_of(std::string_view name) {
  const std::vector<std::string> words = words_of(name);
  if (words.empty() || has_word(kDescribingWords, words.back())) return Secrecy::kNone;
  Secrecy most = Secrecy::kNone;
  for (size_t index = 0; index < words.size(); ++index) {
    const std::string& word = words[index];
    const auto ends_word = [&](std::string_view ending) { return word.ends_with(ending); };
    const bool has_two_meanings = word == "token" || word == "key" || word == "keys" || word == "pass";
    if (has_two_meanings && index != 0 && has_word(kOrdinaryQualifiers, words[index - 1])) continue;
    if (has_word(kPasswordWords, word) || std::ranges::any_of(kPasswordEndings, ends_word)) return Secrecy::kPassword;
    if (has_word(kTokenWords, word) || std::ranges::any_of(kTokenEndings, ends_word)) most = Secrecy::kToken;
  }
  return most;
}

// In words, a kind of letter mostly follows its own kind; in random text it changes at every other letter or so.
struct Texture {
  size_t letters = 0;
  size_t changes = 0;
  size_t in_words = 0;  // four or more letters, all but the first in lower case
  size_t digits = 0;
  size_t uppers = 0;
  size_t lowers = 0;

  bool is_mostly_words() const { return in_words * 10 > letters * 7; }

  explicit Texture(std::string_view text) {
    const auto kind = [](char letter) {
      return is_digit(letter) ? 1 : is_upper(letter) ? 2 : is_lower(letter) ? 3 : 0;
    };
    for (size_t at = 0, end = 0; at < text.size(); at = end) {
      for (end = at; end < text.size() && kind(text[end]) == kind(text[at]);) ++end;
      if (kind(text[at]) == 0) continue;
      const bool capitalised = at != 0 && is_upper(text[at - 1]);
      const bool is_word = is_lower(text[at]) && end - at + capitalised >= 4;
      letters += end - at;
      in_words += is_word ? end - at + capitalised : 0;
      changes += at != 0 && kind(text[at - 1]) != 0 && !(is_word && capitalised);
      (is_digit(text[at]) ? digits : is_upper(text[at]) ? uppers : lowers) += end - at;
    }
  }
};

// Of letters and digits alone.
bool is_random_piece(std::string_view piece, bool in_path) {
  constexpr size_t kShortestHex = 24;
  constexpr size_t kShortest = 18;
  if (piece.size() < kShortest) return false;
  const Texture texture(piece);
  const bool one_case = (texture.uppers == 0) != (texture.lowers == 0);
  if (in_path && one_case) return false;  // the name of a cache entry or a commit
  if (std::ranges::all_of(piece, is_hex)) return piece.size() >= kShortestHex && one_case;
  if (one_case) return texture.digits != 0 && texture.changes * 5 >= piece.size();
  return !texture.is_mostly_words() && texture.changes * (texture.digits != 0 ? 5 : 4) >= piece.size();
}

bool is_uuid(std::string_view run) {
  return run.size() == 36 && std::ranges::count(run, '-') == 4 && run[8] == '-' &&
         std::ranges::count_if(run, is_hex) == 32;
}

}  // namespace

bool could_name_secret(std::string_view name) { return secrecy_of(name) != Secrecy::kNone; }

bool is_plain_value(std::string_view value) {
  constexpr size_t kLongestNumber = 10;
  const bool is_number =
      value.size() <= kLongestNumber && value.find_first_not_of("0123456789.-e") == std::string_view::npos;
  return is_number || has_word(kPlainValues, lower_case(value));
}

bool is_secret_value(std::string_view name, std::string_view value) {
  constexpr size_t kShortestPin = 4;
  const Secrecy secrecy = secrecy_of(name);
  if (secrecy == Secrecy::kPassword && value.size() >= kShortestPin && std::ranges::all_of(value, is_digit))
    return true;
  return secrecy != Secrecy::kNone && !is_plain_value(value);
}

bool takes_secret(std::string_view function) {
  const std::vector<std::string> words = words_of(function);
  return !words.empty() && (words.front() == "set" || words.back() == "login" || words.back() == "auth");
}

bool is_scheme_word(std::string_view word) { return has_word(kSchemeWords, lower_case(word)); }

bool names_public_id(std::string_view name) {
  const std::vector<std::string> words = words_of(name);
  return !words.empty() && has_word(kPublicIdWords, words.back()) && !could_name_secret(name);
}

size_t find_known_token(std::string_view run) {
  constexpr size_t kShortestBody = 12;
  for (size_t at = 0; at + kShortestBody < run.size(); ++at) {
    if (at != 0 && is_alphanumeric(run[at - 1])) continue;
    for (const std::string_view prefix : kTokenPrefixes) {
      if (!run.substr(at).starts_with(prefix)) continue;
      // A name such as hf_model_name_or_path starts the same way, but has no long piece.
      size_t longest = 0;
      size_t current = 0;
      for (const char letter : run.substr(at + prefix.size(), run.find('/', at) - at - prefix.size())) {
        current = is_alphanumeric(letter) ? current + 1 : 0;
        longest = std::max(longest, current);
      }
      const Texture body(run.substr(at + prefix.size()));
      if (longest >= 20 || (longest >= kShortestBody && (body.digits != 0 || body.changes > 1 || body.lowers == 0)))
        return at;
    }
  }
  return std::string_view::npos;
}

std::pair<size_t, size_t> find_random_part(std::string_view run) {
  constexpr size_t kShortestEncoded = 24;
  if (is_uuid(run)) return {0, run.size()};
  // Base64 has few separators, which split it into pieces that prove nothing alone.
  const Texture whole(run);
  if (run.size() >= kShortestEncoded && std::min(whole.uppers, whole.lowers) * 7 >= run.size() &&
      whole.letters * 6 >= run.size() * 5 && whole.changes * 3 >= whole.letters && !whole.is_mostly_words()) {
    return {0, run.size()};
  }
  const bool in_path = run.find('/') != std::string_view::npos;
  for (size_t at = 0, end = 0; at < run.size(); at = end + 1) {
    end = std::find_if_not(run.begin() + at, run.end(), is_alphanumeric) - run.begin();
    if (!is_random_piece(run.substr(at, end - at), in_path)) continue;
    // What goes before may be a folder or a name. What follows may be more of the secret.
    const size_t start = whole.letters - (end - at) < kShortestEncoded && !in_path ? 0 : at;
    return {start, run.size() - start};
  }
  return {0, 0};
}

}  // namespace whyoom
