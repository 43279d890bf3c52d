#include "http_server.h"

#include <fmt/core.h>
#include <microhttpd.h>
#include <netdb.h>
#include <netinet/in.h>

#include "rbpf/base/fd.h"
#include "shared_library.h"

namespace rbpf::agent {
namespace {

constexpr unsigned max_connections = 64;
constexpr unsigned max_connections_per_client = 32;
constexpr unsigned idle_seconds = 30;

struct Microhttpd {
  SharedLibrary library{"libmicrohttpd.so.12",
                        "install libmicrohttpd (Debian's libmicrohttpd12), which --listen needs"};
  RBPF_IMPORT(start, MHD_start_daemon);
  RBPF_IMPORT(stop, MHD_stop_daemon);
  RBPF_IMPORT(for_each_value, MHD_get_connection_values);
  RBPF_IMPORT(create_response, MHD_create_response_from_buffer);
  RBPF_IMPORT(add_header, MHD_add_response_header);
  RBPF_IMPORT(queue, MHD_queue_response);
  RBPF_IMPORT(destroy_response, MHD_destroy_response);
};

const Microhttpd& microhttpd() {
  static const Microhttpd loaded;
  return loaded;
}

Fd listen_on(const ListenAddress& address) {
  const std::string action = fmt::format("cannot listen on {} port {}", address.host, address.port);
  const addrinfo wanted{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &wanted, &found)) {
    throw Error(fmt::format("{}: {}", action, gai_strerror(code)), "give --listen an address of this host");
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> first(found, freeaddrinfo);
  Fd listener(socket(first->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int yes = 1;
  if (!listener || setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
      bind(listener.get(), first->ai_addr, first->ai_addrlen) != 0 || listen(listener.get(), max_connections) != 0) {
    throw os_error(action, errno, "give --listen another address or port");
  }
  return listener;
}

uint16_t port_of(const Fd& listener) {
  // The port has the same place in both families.
  sockaddr_in6 bound{};
  socklen_t size = sizeof bound;
  getsockname(listener.get(), reinterpret_cast<sockaddr*>(&bound), &size);
  return ntohs(bound.sin6_port);
}

MHD_Result add_parameter(void* request, MHD_ValueKind /*kind*/, const char* key, const char* value) {
  static_cast<HttpServer::Request*>(request)->query[key] = value ? value : "";
  return MHD_YES;
}

MHD_Result answer(void* handler, MHD_Connection* connection, const char* path, const char* method,
                  const char* /*version*/, const char* /*upload*/, size_t* /*upload_size*/, void** /*state*/) {
  HttpServer::Reply reply{405, "only GET is served\n"};
  try {
    HttpServer::Request request{path};
    microhttpd().for_each_value(connection, MHD_GET_ARGUMENT_KIND, add_parameter, &request);
    if (std::string_view(method) == "GET") reply = (*static_cast<HttpServer::Handler*>(handler))(request);
  } catch (const std::exception& error) {
    reply = {500, error.what()};
  }
  MHD_Response* response = microhttpd().create_response(reply.body.size(), reply.body.data(), MHD_RESPMEM_MUST_COPY);
  if (!response) return MHD_NO;
  microhttpd().add_header(response, "Content-Type", reply.type.c_str());
  microhttpd().add_header(response, "X-Content-Type-Options", "nosniff");
  if (reply.status == 405) microhttpd().add_header(response, "Allow", "GET");
  // With this, `go tool pprof` shows the message.
  if (reply.status >= 400) microhttpd().add_header(response, "X-Go-Pprof", "1");
  const MHD_Result result = microhttpd().queue(connection, reply.status, response);
  microhttpd().destroy_response(response);
  return result;
}

}  // namespace

HttpServer::HttpServer(const ListenAddress& address, Handler handler) : handler_(std::move(handler)) {
  Fd listener = listen_on(address);
  const bool is_ipv6 = address.host.find(':') != std::string::npos;
  address_ = fmt::format("{}:{}", is_ipv6 ? '[' + address.host + ']' : address.host, port_of(listener));
  // poll and not select, which cannot take the high descriptors of an agent that reads a thousand processes.
  MHD_Daemon* daemon =
      microhttpd().start(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, nullptr,
                         nullptr, answer, &handler_, MHD_OPTION_LISTEN_SOCKET, listener.get(),
                         MHD_OPTION_CONNECTION_LIMIT, max_connections, MHD_OPTION_PER_IP_CONNECTION_LIMIT,
                         max_connections_per_client, MHD_OPTION_CONNECTION_TIMEOUT, idle_seconds, MHD_OPTION_END);
  if (!daemon) throw Error(fmt::format("cannot serve on {}", address_), "raise the limits on open files and threads");
  listener.release();
  daemon_ = std::shared_ptr<MHD_Daemon>(daemon, microhttpd().stop);
}

}  // namespace rbpf::agent
