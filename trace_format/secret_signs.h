// What the names and the shapes of secrets look like.
#pragma once

#include <string_view>
#include <utility>

namespace whyoom {

inline bool is_alphanumeric(char letter) {
  return (letter >= '0' && letter <= '9') || ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z');
}

// As --db-pass, apiKey and HF_TOKEN do, and --max_new_tokens, --tokenizer and --key-file do not.
bool could_name_secret(std::string_view name);
bool is_secret_value(std::string_view name, std::string_view value);
// A short number, true, false or none.
bool is_plain_value(std::string_view value);
// A function such as login or set_api_key.
bool takes_secret(std::string_view function);
// Bearer, as in an Authorization header.
bool is_scheme_word(std::string_view word);
// As --revision does: its value looks random, but is no secret.
bool names_public_id(std::string_view name);

// These search a run of letters, digits and _ - + /.

// Where a token with a service's own prefix starts, or npos.
size_t find_known_token(std::string_view run);
// The offset and size of what looks random. The size is 0 if nothing does.
std::pair<size_t, size_t> find_random_part(std::string_view run);

}  // namespace whyoom
