#include "http_client.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <curl/curl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "shared_library.h"

namespace rbpf::agent {
namespace {

using namespace std::chrono_literals;

constexpr size_t max_kept_bytes = 1 << 16;

struct Curl {
  SharedLibrary library{"libcurl.so.4", "install libcurl (Debian's libcurl4), which pushing needs"};
  RBPF_IMPORT(create, curl_easy_init);
  RBPF_IMPORT(destroy, curl_easy_cleanup);
  RBPF_IMPORT(set, curl_easy_setopt);
  RBPF_IMPORT(get, curl_easy_getinfo);
  RBPF_IMPORT(perform, curl_easy_perform);
  RBPF_IMPORT(describe, curl_easy_strerror);
  RBPF_IMPORT(append, curl_slist_append);
  RBPF_IMPORT(free_list, curl_slist_free_all);
};

const Curl& curl() {
  static const Curl loaded;
  return loaded;
}

/// Stops the transfer once there is more than any answer needs.
size_t keep_start(char* bytes, size_t /*one*/, size_t size, void* to) {
  auto& body = *static_cast<std::string*>(to);
  if (body.size() > max_kept_bytes) return 0;
  body.append(bytes, size);
  return size;
}

int ask_to_cancel(void* is_cancelled, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return (*static_cast<std::function<bool()>*>(is_cancelled))() ? 1 : 0;
}

}  // namespace

HttpClient::HttpClient(Destination destination, std::function<bool()> is_cancelled)
    : destination_(std::move(destination)),
      is_cancelled_(std::move(is_cancelled)),
      handle_(curl().create(), curl().destroy) {
  if (!handle_) throw std::bad_alloc();
  // By default libcurl verifies the certificate and its name, and follows no redirect.
  const auto set = [&](CURLoption option, auto value) { curl().set(handle_.get(), option, value); };
  set(CURLOPT_URL, push_url(destination_).c_str());
  set(CURLOPT_USERAGENT, "rbpf/" RBPF_VERSION);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TIMEOUT_MS,
      static_cast<long>(std::chrono::ceil<std::chrono::milliseconds>(destination_.timeout).count()));
  set(CURLOPT_WRITEFUNCTION, keep_start);
  set(CURLOPT_XFERINFOFUNCTION, ask_to_cancel);
  set(CURLOPT_XFERINFODATA, &is_cancelled_);
  set(CURLOPT_NOPROGRESS, 0L);
  if (destination_.proxy) set(CURLOPT_PROXY, destination_.proxy->c_str());
  // The environment's proxy could not reach this host's loopback, and would see the credentials.
  if (!destination_.proxy && destination_.is_loopback()) set(CURLOPT_PROXY, "");
  if (const auto& path = destination_.ca_file) {
    if (access(path->c_str(), R_OK) != 0)
      throw os_error(fmt::format("cannot read '{}'", *path), errno, "give a PEM file");
    set(CURLOPT_CAINFO, path->c_str());
    set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  }
  refresh_credentials();
}

void HttpClient::refresh_credentials() {
  std::vector<std::string> lines = push_headers(destination_.protocol);
  lines.emplace_back("Expect:");
  if (destination_.tenant) lines.push_back("X-Scope-OrgID: " + *destination_.tenant);
  if (const auto& path = destination_.token_file) {
    secrets_ = {read_secret(*path)};
    if (!std::ranges::all_of(secrets_[0], [](char c) { return c > ' ' && c <= '~'; })) {
      throw Error(fmt::format("'{}' has a space or a character outside ASCII", *path), "save the token alone in it");
    }
    lines.push_back("Authorization: Bearer " + secrets_[0]);
  }
  if (const auto& path = destination_.basic_auth_file) {
    const std::string pair = read_secret(*path);
    const size_t colon = pair.find(':');
    if (colon == std::string::npos) throw Error(fmt::format("'{}' has no colon", *path), "write USER:PASSWORD in it");
    secrets_ = {absl::Base64Escape(pair), pair, pair.substr(colon + 1)};
    lines.push_back("Authorization: Basic " + secrets_[0]);
  }
  curl_slist* list = nullptr;
  for (const std::string& line : lines) list = curl().append(list, line.c_str());
  curl().set(handle_.get(), CURLOPT_HTTPHEADER, list);
  headers_ = std::shared_ptr<curl_slist>(list, curl().free_list);
}

Response HttpClient::post(const std::string& body) {
  Response response;
  std::array<char, CURL_ERROR_SIZE> detail{};
  CURL* handle = handle_.get();
  curl().set(handle, CURLOPT_POSTFIELDS, body.data());
  curl().set(handle, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
  curl().set(handle, CURLOPT_WRITEDATA, &response.body);
  curl().set(handle, CURLOPT_ERRORBUFFER, detail.data());
  const CURLcode code = curl().perform(handle);
  curl().set(handle, CURLOPT_ERRORBUFFER, static_cast<char*>(nullptr));
  if (code != CURLE_OK && code != CURLE_WRITE_ERROR) {
    // The details may quote a proxy's address, with its password.
    const bool is_plain = !detail[0] || std::string_view(detail.data()).find('@') != std::string_view::npos;
    return {.body = is_plain ? curl().describe(code) : detail.data()};
  }
  curl_off_t seconds = 0;
  curl().get(handle, CURLINFO_RESPONSE_CODE, &response.status);
  curl().get(handle, CURLINFO_RETRY_AFTER, &seconds);
  response.retry_after = std::chrono::seconds(std::clamp<curl_off_t>(seconds, 0, 24h / 1s));
  return response;
}

std::string HttpClient::redact(std::string text) const {
  for (const std::string& secret : secrets_) absl::StrReplaceAll({{secret, "[redacted]"}}, &text);
  return text;
}

}  // namespace rbpf::agent
