// Whose code a frame is, and what a known package's frame means. No name in the user's own code decides either.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "analyzer/framework.h"
#include "analyzer/store/catalog.h"

namespace whyoom {

enum class Owner : uint8_t { kUser, kStandard, kFramework, kPackage };  // kStandard includes generated code

class Packages {
 public:
  struct File {
    Owner owner = Owner::kUser;
    std::string path;                      // within its installation, with forward slashes
    const Framework* framework = nullptr;  // that has rules for it
    std::map<std::string, Meaning, std::less<>> functions;

    std::string_view package() const { return std::string_view(path).substr(0, path.find('/')); }
  };

  // With `reads_disk`, pip's records also identify packages that lie outside site-packages.
  Packages(const Catalog& catalog, bool reads_disk) : catalog_(&catalog), reads_disk_(reads_disk) {}

  File& operator[](std::string_view file);
  Meaning meaning(std::string_view file, std::string_view function);
  uint32_t marks(const Attribution& where);
  // The packages that pip's records identified.
  const std::set<std::string>& found_on_disk() const { return found_on_disk_; }

 private:
  File classify(const std::string& path);
  size_t find_installation(const std::string& path);

  const Catalog* catalog_;
  bool reads_disk_;
  size_t frameworks_seen_ = 0;
  std::map<std::string, File, std::less<>> files_;
  std::map<std::string, std::set<std::string>> records_;  // by folder, the Python files that pip put there
  std::set<std::string> found_on_disk_;
};

Meaning meaning_of_op(std::string_view op);

// Generated Python, or code that a compiler inlined from a system's or a framework's header.
bool is_foreign_file(std::string_view file);

}  // namespace whyoom
