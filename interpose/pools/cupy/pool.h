#pragma once

namespace whyoom::interpose::cupy {

// Python looks up `symbol` to import an extension. CuPy's pool is hooked between two of its own imports.
void on_extension_import(const char* symbol);

}  // namespace whyoom::interpose::cupy
