// libcurl and libmicrohttpd bring 30 more libraries. Linked, they would cost every rbpf command 6 ms and 7 MB.
#pragma once

#include <dlfcn.h>

#include <string>

#include "rbpf/base/error.h"

namespace rbpf::agent {

/// Stays loaded for good.
class SharedLibrary {
 public:
  SharedLibrary(const char* file, std::string_view remedy) : handle_(dlopen(file, RTLD_NOW)), remedy_(remedy) {
    if (!handle_) throw Error(dlerror(), remedy_);
  }

  template <typename Function>
  Function* find(const char* name) const {
    void* address = dlsym(handle_, name);
    if (!address) throw Error(dlerror(), remedy_);
    return reinterpret_cast<Function*>(address);
  }

 private:
  void* handle_;
  std::string remedy_;
};

/// Declares a member that holds a function of the member `library`, with the type that its header gives.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define RBPF_IMPORT(member, name) decltype(::name)* member = library.find<decltype(::name)>(#name)

}  // namespace rbpf::agent
