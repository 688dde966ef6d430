// Stands in for cuFFT, cuSOLVER and cuSPARSE. TensorFlow and JAX use no GPU unless these load and are new enough.
namespace {

int Answer(int* out, int value) {
  *out = value;
  return 0;
}

}  // namespace

extern "C" {

int cufftGetVersion(int* version) { return Answer(version, 99999); }
int cusolverGetVersion(int* version) { return Answer(version, 99999); }
int cusparseGetProperty(int, int* part) { return Answer(part, 99); }

}  // extern "C"
