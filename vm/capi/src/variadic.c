/* The functions of the C API that take `...`, which Rust cannot define. They only fetch arguments. */

#include <errno.h>
#include <stdarg.h>

typedef struct lua_State lua_State;

const char *moonwake_push_formatted(lua_State *L, const char *format, va_list *arguments);
int moonwake_raise_formatted(lua_State *L, const char *format, va_list *arguments);
int moonwake_control_collector(lua_State *L, int request, va_list *arguments);

int moonwake_next_int(va_list *arguments) { return va_arg(*arguments, int); }
long moonwake_next_long(va_list *arguments) { return va_arg(*arguments, long); }
long long moonwake_next_integer(va_list *arguments) { return va_arg(*arguments, long long); }
double moonwake_next_number(va_list *arguments) { return va_arg(*arguments, double); }
void *moonwake_next_pointer(va_list *arguments) { return va_arg(*arguments, void *); }

void moonwake_set_errno(int number) { errno = number; }

const char *lua_pushvfstring(lua_State *L, const char *format, va_list given) {
  /* A parameter of this type may be a pointer in disguise, so only a copy has the right address. */
  va_list arguments;
  va_copy(arguments, given);
  const char *text = moonwake_push_formatted(L, format, &arguments);
  va_end(arguments);
  return text;
}

const char *lua_pushfstring(lua_State *L, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *text = moonwake_push_formatted(L, format, &arguments);
  va_end(arguments);
  return text;
}

int luaL_error(lua_State *L, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int never = moonwake_raise_formatted(L, format, &arguments);
  va_end(arguments);
  return never;
}

int lua_gc(lua_State *L, int request, ...) {
  va_list arguments;
  va_start(arguments, request);
  int result = moonwake_control_collector(L, request, &arguments);
  va_end(arguments);
  return result;
}
