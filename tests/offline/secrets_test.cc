#include "trace_format/secrets.h"

#include <gtest/gtest.h>

#include <random>
#include <sstream>

namespace whyoom {
namespace {

// Arguments are separated by |.
std::string masked_command(const std::string& joined) {
  std::vector<std::string> command;
  std::istringstream words(joined);
  for (std::string word; std::getline(words, word, '|');) command.push_back(word);
  std::string result;
  for (const std::string& word : mask_command(command)) result += (result.empty() ? "" : "|") + word;
  return result;
}

// In `form`, each part in << >> must be masked, and nothing else.
void expect_masked(std::string (*mask)(const std::string&), const std::string& form) {
  std::string plain = form;
  std::string masked = form;
  for (size_t at = 0; (at = masked.find("<<")) != std::string::npos;) {
    masked.replace(at, masked.find(">>", at) + 2 - at, "***");
    plain.erase(plain.find("<<"), 2).erase(plain.find(">>"), 2);
  }
  EXPECT_EQ(mask(plain), masked);
  EXPECT_EQ(mask(masked), masked) << "a reader masks it again";
}

std::string masked_source(const std::string& line) { return mask_source(line); }

TEST(Secrets, InCommands) {
  for (const char* form :
       {"--pat|<<abc>>|--db-pass|<<123456>>|--lr|3e-4",
        "--apiKey=<<a b>>|--hf_token=<<x>>|db.password=<<x>>|PGPASSWORD=<<x>>",
        "--env=API_KEY=<<x>>|--auth|<<me:x>>|--client-secret|<<-x>>|--token|--verbose",
        "s3://<<me:p/w@d>>@host/x|https://<<x>>@github.com/a|https://host/a@b",
        "https://host/a?X-Amz-Expires=3600&z=<<def>>&X-Amz-Signature=<<abc>>&v=2", "-H|Authorization: Bearer <<abc>>",
        R"({"model": "gpt2", "api_key": "<<a b>>", "max_tokens": 512})",
        "-c|train.py --token <<abc>> --steps 3; login(password='<<x>>')",
        "<<0f3a9c21d4e5b6a7980c1d2e3f4a5b6c7d8e9f01>>|<<3f2b8c1e-9d4a-4e7b-a1c2-5f6e7d8c9b0a>>"}) {
    expect_masked(masked_command, form);
  }
}

TEST(Secrets, OrdinaryArgumentsStay) {
  for (const char* form : {"--max_new_tokens|512|--max-tokens=4096|--tokenizer|gpt2|--token|12|--num-passes|3",
                           "--use_auth_token|True|--eos_token|</s>|--pad-token=[PAD]|--text_key|body",
                           "--key-file|a.pem|--keyword|cat|--author|me|--patch|16|--path|data|--bypass|all",
                           "--monkey|see|--token_type|bpe|--secret-name|db|--hf_model_name_or_path|hf_export_dir",
                           "meta-llama/Meta-Llama-3.1-8B-Instruct|TheBloke/Mixtral-8x7B-Instruct-v0.1-GPTQ",
                           "Qwen2.5-VL-72B-Instruct-Q4_K_M|--revision|0f3a9c21d4e5b6a7980c1d2e3f4a5b6c7d8e9f01",
                           "/hub/snapshots/0f3a9c21d4e5b6a7980c1d2e3f4a5b6c7d8e9f01|tcp://10.0.0.1:29500",
                           "runs/2026-01-04_12-30-55_lr1e-4_bs32_wd0_ep10|GPU-3f2b8c1e-9d4a-4e7b-a1c2-5f6e7d8c9b0a",
                           "Qwen2VLForConditionalGeneration|GPT2LMHeadModelWithValueHead|task-specific",
                           "StableDiffusionXLImg2ImgPipeline"}) {
    expect_masked(masked_command, form);
  }
}

TEST(Secrets, InSourceLines) {
  for (const char* form :
       {R"(model = load("gpt2", token="<<abc>>", device_map="auto"))",
        R"(os.environ["HF_TOKEN"] = '<<abc>>'; password: str = r"<<a\"b>>")",
        R"(get(url, auth=("<<me>>", "<<x>>"), headers={"X-Api-Key": "<<x>>", "Accept": "json"}))",
        R"(login("<<x>>"); key = getenv("API_KEY", "<<x>>"); f(secret="""<<x>>"""))",
        R"(connect("postgres://<<me:x>>@db/a"); run("tool --token <<x>> -v")  # password: <<x>>)",
        R"(load(token=token, key=os.environ["HF_TOKEN"], eos_token="</s>", max_new_tokens=512))",
        R"(key = rearrange(self.key(x), "b n (h d) -> b h n d", h=8); batch["token", "label"])",
        R"(x = Qwen2VLForConditionalGeneration.from_pretrained(name)[..., None] // 2)", R"(cut(token="<<abc>>)"}) {
    expect_masked(masked_source, form);
  }
}

// No name helps here. The forms are those of real services' tokens.
TEST(Secrets, RandomTokensAreKnownByTheirShape) {
  const std::string letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  const std::string alphanumeric = letters + "0123456789";
  const struct {
    std::string prefix;
    std::string alphabet;
    size_t length;
    int most_missed;
  } forms[] = {{"hf_", letters, 34, 0},
               {"ghp_", alphanumeric, 36, 0},
               {"sk-proj-", alphanumeric + "-_", 90, 0},
               {"AKIA", alphanumeric.substr(26), 16, 0},
               {"", "0123456789abcdef", 40, 0},
               {"", alphanumeric, 32, 2},
               {"", alphanumeric + "+/", 40, 5},
               {"", alphanumeric + "-_", 43, 5}};
  std::mt19937 random(1);
  for (const auto& [prefix, alphabet, length, most_missed] : forms) {
    int missed = 0;
    for (int count = 0; count < 1000; ++count) {
      std::string token = prefix;
      while (token.size() < prefix.size() + length) token += alphabet[random() % alphabet.size()];
      const std::string tail = token.substr(token.size() - 12);
      missed += masked_command("--x|" + token).find(tail) != std::string::npos ||
                mask_source("f('" + token + "')").find(tail) != std::string::npos;
    }
    EXPECT_LE(missed, most_missed) << prefix << " " << length;
  }
}

TEST(Secrets, AnyTextCanBeMasked) {
  const std::string parts[] = {"token",  "--",
                               "=",      ":",
                               "\"",     "'",
                               "\\",     " ",
                               "://",    "@",
                               "?",      "&",
                               "(",      ",",
                               "#",      "hf_",
                               "Bearer", "a1B2c3D4e5F6g7H8",
                               "/",      "PRIVATE KEY-----",
                               ": str",  "or ",
                               "r"};
  std::mt19937 random(1);
  for (int count = 0; count < 20000; ++count) {
    std::string text;
    for (int part = random() % 12; part > 0; --part) text += parts[random() % std::size(parts)];
    EXPECT_LE(mask_source(text).size(), 3 * text.size());
    EXPECT_LE(mask_command({text}).at(0).size(), 3 * text.size());
  }
}

}  // namespace
}  // namespace whyoom
