/* A module that calls every function of the C API, for the Lua programs beside it. */

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include "api.h"

static luaL_Reg functions[128];
static int function_count;

/* Defines a function of the module's, after the name that Lua knows it by. */
#define FUNCTION(name)                                                 \
  static int probe_##name(lua_State *L);                               \
  __attribute__((constructor)) static void register_##name(void) {     \
    functions[function_count++] = (luaL_Reg){#name, probe_##name};     \
  }                                                                    \
  static int probe_##name(lua_State *L)

static int integer_at(lua_State *L, int index) { return (int)luaL_checkinteger(L, index); }

static int pop_integer(lua_State *L) {
  int integer = integer_at(L, lua_gettop(L));
  lua_pop(L, 1);
  return integer;
}

/* Returns the whole stack, and then `integer`. */
static int all_and(lua_State *L, lua_Integer integer) {
  lua_pushinteger(L, integer);
  return lua_gettop(L);
}

/* The stack */

FUNCTION(nothing) { (void)L; return 0; }
FUNCTION(identity) { return lua_gettop(L); }
FUNCTION(add) { return lua_pushinteger(L, luaL_checkinteger(L, 1) + luaL_checkinteger(L, 2)), 1; }
FUNCTION(settop) { return lua_settop(L, pop_integer(L)), lua_gettop(L); }
FUNCTION(absindex) { return lua_pushinteger(L, lua_absindex(L, pop_integer(L))), 1; }
FUNCTION(pushvalue) { return lua_pushvalue(L, pop_integer(L)), lua_gettop(L); }
FUNCTION(checkstack) { return lua_pushboolean(L, lua_checkstack(L, pop_integer(L))), 1; }

FUNCTION(rotate) {
  int steps = pop_integer(L), index = pop_integer(L);
  lua_rotate(L, index, steps);
  return lua_gettop(L);
}

FUNCTION(copy) {
  int to = pop_integer(L), from = pop_integer(L);
  lua_copy(L, from, to);
  return lua_gettop(L);
}

FUNCTION(range) {
  int count = pop_integer(L);
  luaL_checkstack(L, count, "too long a range");
  for (int n = 1; n <= count; n++) lua_pushinteger(L, n);
  return count;
}

/* Values */

FUNCTION(describe) {
  int is_number, is_integer;
  double number = lua_tonumberx(L, 1, &is_number);
  lua_Integer integer = lua_tointegerx(L, 1, &is_integer);
  lua_pushfstring(L, "%d %s is:%d%d%d%d%d number:%d,%f integer:%d,%I truth:%d len:%d has:%d%d%d",
                  lua_type(L, 1), lua_typename(L, lua_type(L, 1)), lua_isnumber(L, 1),
                  lua_isstring(L, 1), lua_iscfunction(L, 1), lua_isinteger(L, 1), lua_isuserdata(L, 1),
                  is_number, number, is_integer, integer, lua_toboolean(L, 1), (int)lua_rawlen(L, 1),
                  lua_touserdata(L, 1) != NULL, lua_tothread(L, 1) != NULL, lua_topointer(L, 1) != NULL);
  return 1;
}

FUNCTION(tolstring) {
  size_t len = 99;
  const char *text = lua_tolstring(L, 1, &len);
  lua_pushboolean(L, text && text[len] == 0);
  return all_and(L, len);
}

static void push_formatted(lua_State *L, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  lua_pushvfstring(L, format, arguments);
  va_end(arguments);
}

FUNCTION(constants) {
  lua_pushnil(L);
  lua_pushnumber(L, 1.5);
  lua_pushboolean(L, 7);
  lua_pushstring(L, NULL);
  lua_pushstring(L, lua_pushlstring(L, "a\0b", 3));
  lua_pushlstring(L, NULL, 0);
  push_formatted(L, "%s|%c|%d|%I|%f|%f|%%|%s|%p", "s", 'c', -1, (lua_Integer)1 << 40, 2.0, 1e100, NULL, (void *)255);
  push_formatted(L, "%U%U%U%U%U%U%U", 0x7fL, 0x80L, 0x7ffL, 0x800L, 0x10000L, 0x200000L, 0x7fffffffL);
  lua_pushnumber(L, lua_version(L));
  lua_pushboolean(L, strstr(lua_ident, "Lua 5.4") != NULL);
  lua_pushboolean(L, lua_setcstacklimit(L, 1000) > 0);
  return lua_gettop(L);
}

FUNCTION(bad_format) { return lua_pushfstring(L, "%y"), 1; }
FUNCTION(light) { return lua_pushlightuserdata(L, (void *)(size_t)integer_at(L, 1)), 1; }
FUNCTION(pointer) { return lua_pushfstring(L, "%p", lua_topointer(L, 1)), 1; }
FUNCTION(stringtonumber) { return all_and(L, lua_stringtonumber(L, lua_tostring(L, 1))); }
FUNCTION(same_function) { return lua_pushcclosure(L, lua_tocfunction(L, 1), 0), 1; }

static int count_up(lua_State *L) {
  lua_pushinteger(L, lua_tointegerx(L, lua_upvalueindex(1), NULL) + 1);
  lua_copy(L, -1, lua_upvalueindex(1));
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_pushfstring(L, "fresh %d", integer_at(L, -2));
  lua_copy(L, -1, lua_upvalueindex(2));
  lua_pop(L, 1);
  return all_and(L, lua_type(L, lua_upvalueindex(3)));
}

FUNCTION(counter) { return lua_settop(L, 2), lua_pushcclosure(L, count_up, 2), 1; }

FUNCTION(shared_upvalues) {
  static const luaL_Reg list[] = {{"first", count_up}, {"later", NULL}, {"second", count_up}, {NULL, NULL}};
  lua_createtable(L, 0, 3);
  lua_rotate(L, 1, 1);
  luaL_setfuncs(L, list, 2);
  return lua_gettop(L);
}

/* Userdata */

FUNCTION(userdata) {
  size_t size = luaL_checkinteger(L, 1);
  char *block = lua_newuserdatauv(L, size, integer_at(L, 2));
  memset(block, 0xff, size);
  if (block != lua_touserdata(L, -1) || (size_t)block % 8) return luaL_error(L, "a misplaced block");
  if (lua_type(L, 3) == LUA_TSTRING) luaL_setmetatable(L, lua_tostring(L, 3));
  return 1;
}

FUNCTION(getuservalue) { return lua_pushinteger(L, lua_getiuservalue(L, 1, integer_at(L, 2))), 2; }
FUNCTION(setuservalue) { return lua_pushinteger(L, lua_setiuservalue(L, 1, integer_at(L, 2))), lua_gettop(L) - 2; }
FUNCTION(newmetatable) { return lua_pushboolean(L, luaL_newmetatable(L, lua_tostring(L, 1))), 2; }
FUNCTION(testudata) { return lua_pushboolean(L, luaL_testudata(L, 1, lua_tostring(L, 2)) != NULL), 1; }
FUNCTION(checkudata) { return lua_pushboolean(L, luaL_checkudata(L, 1, "Point") == lua_touserdata(L, 1)), 1; }

/* Makes garbage without running any Lua. */
FUNCTION(churn) {
  const char *kept = lua_pushfstring(L, "kept through %d rounds, and too long to be interned", integer_at(L, 1));
  for (int n = integer_at(L, 1); n > 0; n--) {
    errno = EDOM;
    memset(lua_newuserdatauv(L, integer_at(L, 2), 1), 0, integer_at(L, 2));
    luaL_setmetatable(L, "Garbage");
    lua_pop(L, 1);
    if (errno != EDOM) return luaL_error(L, "errno has changed");
  }
  return lua_pushstring(L, kept), 1;
}

/* Tables */

FUNCTION(gettable) { return lua_pushinteger(L, lua_gettable(L, 1)), lua_gettop(L) - 1; }
FUNCTION(getfield) { return lua_pushinteger(L, lua_getfield(L, 1, lua_tostring(L, 2))), 2; }
FUNCTION(geti) { return lua_pushinteger(L, lua_geti(L, 1, luaL_checkinteger(L, 2))), 2; }
FUNCTION(getglobal) { return lua_pushinteger(L, lua_getglobal(L, lua_tostring(L, 1))), 2; }
FUNCTION(rawget) { return lua_pushinteger(L, lua_rawget(L, -2)), lua_gettop(L) - 1; }
FUNCTION(rawgeti) { return lua_pushinteger(L, lua_rawgeti(L, 1, luaL_checkinteger(L, 2))), 2; }
FUNCTION(rawgetp) { return lua_pushinteger(L, lua_rawgetp(L, 1, lua_touserdata(L, 2))), 2; }
FUNCTION(settable) { return lua_settable(L, -3), lua_pushinteger(L, lua_gettop(L)), 1; }
FUNCTION(setfield) { return lua_setfield(L, -3, lua_tostring(L, 2)), lua_pushinteger(L, lua_gettop(L)), 1; }
FUNCTION(seti) { return lua_seti(L, -3, luaL_checkinteger(L, 2)), lua_pushinteger(L, lua_gettop(L)), 1; }
FUNCTION(setglobal) { return lua_setglobal(L, lua_tostring(L, 1)), lua_pushinteger(L, lua_gettop(L)), 1; }
FUNCTION(rawset) { return lua_rawset(L, -3), lua_pushinteger(L, lua_gettop(L)), 1; }
FUNCTION(rawseti) { return lua_rawseti(L, -3, luaL_checkinteger(L, 2)), lua_pushinteger(L, lua_gettop(L)), 1; }
FUNCTION(rawsetp) { return lua_rawsetp(L, -3, lua_touserdata(L, 2)), lua_pushinteger(L, lua_gettop(L)), 1; }
FUNCTION(createtable) { return lua_createtable(L, integer_at(L, 1), integer_at(L, 2)), 1; }
FUNCTION(next) { return lua_settop(L, 2), lua_next(L, 1) ? 2 : 0; }
FUNCTION(getmetatable) { return lua_getmetatable(L, 1); }
FUNCTION(setmetatable) { return lua_setmetatable(L, 1), lua_gettop(L); }
FUNCTION(getmetafield) { return lua_pushinteger(L, luaL_getmetafield(L, 1, lua_tostring(L, 2))), lua_gettop(L) - 2; }
FUNCTION(callmeta) { return lua_pushinteger(L, luaL_callmeta(L, -2, lua_tostring(L, 2))), lua_gettop(L) - 2; }
FUNCTION(getsubtable) { return lua_pushboolean(L, luaL_getsubtable(L, -2, lua_tostring(L, 2))), 2; }
FUNCTION(registry) { return lua_pushvalue(L, LUA_REGISTRYINDEX), 1; }
FUNCTION(ref) { return lua_pushinteger(L, luaL_ref(L, -2)), 1; }
FUNCTION(unref) { return luaL_unref(L, -2, integer_at(L, 2)), 0; }

/* Operators */

FUNCTION(arith) { return lua_arith(L, pop_integer(L)), lua_gettop(L); }
FUNCTION(compare) { return lua_pushboolean(L, lua_compare(L, 1, 2, pop_integer(L))), 1; }
FUNCTION(rawequal) { return lua_pushboolean(L, lua_rawequal(L, 1, 2)), 1; }
FUNCTION(concat) { return lua_concat(L, lua_gettop(L)), lua_gettop(L); }
FUNCTION(len) { return lua_len(L, 1), 1; }
FUNCTION(integer_len) { return lua_pushinteger(L, luaL_len(L, 1)), 1; }
FUNCTION(text_of) { return lua_pushstring(L, luaL_tolstring(L, -1, NULL)), lua_gettop(L) - 1; }

/* Arguments and errors */

FUNCTION(check) {
  static const char *const kinds[] = {"integer", "number", "string", "any", "table", "option", "defaults", "custom", "type", NULL};
  static const char *const colours[] = {"red", "green", NULL};
  size_t len;
  switch (luaL_checkoption(L, 1, NULL, kinds)) {
    case 0: return lua_pushinteger(L, luaL_checkinteger(L, 2)), 1;
    case 1: return lua_pushnumber(L, luaL_checknumber(L, 2)), 1;
    case 2: return lua_pushstring(L, luaL_checklstring(L, 2, &len)), lua_pushinteger(L, len), 2;
    case 3: return luaL_checkany(L, 2), 0;
    case 4: return luaL_checktype(L, 2, LUA_TTABLE), 0;
    case 5: return lua_pushinteger(L, luaL_checkoption(L, 2, "green", colours)), 1;
    case 6:
      lua_settop(L, 4);
      lua_pushinteger(L, luaL_optinteger(L, 2, 7));
      lua_pushnumber(L, luaL_optnumber(L, 3, 0.5));
      lua_pushstring(L, luaL_optlstring(L, 4, "none", &len));
      return lua_pushinteger(L, len), 4;
    case 7: return luaL_argerror(L, 2, "not like that");
    default: return luaL_typeerror(L, 2, "Point");
  }
}

FUNCTION(raise) { return lua_error(L); }
FUNCTION(fail) { return luaL_error(L, "%s has failed %d times", lua_tostring(L, 1), 3); }
FUNCTION(where) { return luaL_where(L, integer_at(L, 1)), 1; }
FUNCTION(checkversion) { return luaL_checkversion_(L, luaL_checknumber(L, 1), integer_at(L, 2)), 0; }
FUNCTION(fileresult) { return errno = ENOENT, luaL_fileresult(L, lua_toboolean(L, 1), lua_tostring(L, 2)); }
FUNCTION(execresult) { return errno = integer_at(L, 2), luaL_execresult(L, integer_at(L, 1)); }

/* Calls. Each takes the number of results last. */

static int continued(lua_State *L, int status, lua_KContext context) {
  lua_pushfstring(L, "continued with %d and %d", status, (int)context);
  return lua_gettop(L);
}

FUNCTION(call) {
  int results = pop_integer(L);
  lua_call(L, lua_gettop(L) - 1, results);
  return lua_gettop(L);
}

FUNCTION(callk) {
  int results = pop_integer(L);
  lua_callk(L, lua_gettop(L) - 2, results, 42, continued);
  return lua_gettop(L);
}

static int call_protected(lua_State *L, lua_KFunction continuation) {
  int results = pop_integer(L), handler = lua_toboolean(L, 1);
  return all_and(L, lua_pcallk(L, lua_gettop(L) - 2, results, handler, 43, continuation));
}

FUNCTION(pcall) { return call_protected(L, NULL); }
FUNCTION(pcallk) { return call_protected(L, continued); }

static int repeat_call(lua_State *L, int status, lua_KContext left) {
  (void)status;
  while (left-- > 0) {
    lua_pushvalue(L, 1);
    lua_rotate(L, -2, 1);
    lua_callk(L, 1, 1, left, repeat_call);
  }
  return 1;
}

/* Applies a function to a value again and again. */
FUNCTION(iterate) { return repeat_call(L, LUA_OK, pop_integer(L)); }

/* Coroutines */

FUNCTION(yield) { return lua_yieldk(L, pop_integer(L), 0, NULL); }
FUNCTION(yieldk) { return lua_yieldk(L, pop_integer(L), 44, continued); }
FUNCTION(isyieldable) { return lua_pushboolean(L, lua_isyieldable(L)), 1; }
FUNCTION(running) { return lua_pushboolean(L, lua_pushthread(L)), 2; }
FUNCTION(status) { return lua_pushinteger(L, lua_status(lua_tothread(L, 1))), 1; }
FUNCTION(height) { return lua_pushinteger(L, lua_gettop(lua_tothread(L, 1))), 1; }
FUNCTION(newthread) { return lua_newthread(L), 1; }
FUNCTION(peek) { return lua_pushvalue(lua_tothread(L, 1), integer_at(L, 2)), lua_xmove(lua_tothread(L, 1), L, 1), 1; }
FUNCTION(give) { return lua_xmove(L, lua_tothread(L, 1), lua_gettop(L) - 1), 1; }

FUNCTION(resume) {
  lua_State *thread = lua_tothread(L, 1);
  int args = lua_gettop(L) - 1, results;
  lua_xmove(L, thread, args);
  int status = lua_resume(thread, L, args, &results);
  lua_pushinteger(L, status);
  lua_xmove(thread, L, status > LUA_YIELD ? 1 : results);
  return lua_gettop(L) - 1;
}

FUNCTION(reset) {
  lua_State *thread = lua_tothread(L, 1);
  lua_pushinteger(L, lua_toboolean(L, 2) && lua_closethread ? lua_closethread(thread, L) : lua_resetthread(thread));
  int left = lua_gettop(thread);
  lua_xmove(thread, L, left);
  return 1 + left;
}

/* Calls a function on a coroutine that is not the running one. */
FUNCTION(call_on) {
  lua_State *thread = lua_tothread(L, 1);
  int count = lua_gettop(L) - 1, before = lua_gettop(thread);
  lua_xmove(L, thread, count);
  lua_pushinteger(L, lua_pcall(thread, count - 1, LUA_MULTRET, 0));
  lua_xmove(thread, L, lua_gettop(thread) - before);
  return lua_gettop(L) - 1;
}

FUNCTION(extra_space) {
  size_t *space = lua_getextraspace(lua_gettop(L) > 1 ? lua_tothread(L, 2) : L), old = *space;
  *space = integer_at(L, 1);
  return lua_pushinteger(L, old), 1;
}

/* Slots to be closed: the second and third arguments. The first says how they end. */
FUNCTION(closing) {
  static const char *const ways[] = {"return", "pop", "slot", "error", "call", "yield", NULL};
  int way = luaL_checkoption(L, 1, NULL, ways);
  lua_toclose(L, 2);
  lua_toclose(L, 3);
  switch (way) {
    case 1: lua_settop(L, 2); break;
    case 2: lua_closeslot(L, 3); break;
    case 3: return luaL_error(L, "on purpose");
    case 4: lua_call(L, 0, 0); break;
    case 5: return lua_yieldk(L, 0, 0, NULL);
  }
  lua_pushinteger(L, lua_gettop(L));
  lua_pushinteger(L, lua_type(L, 3));
  return 2;
}

/* Buffers */

FUNCTION(join) {
  luaL_Buffer buffer;
  int count = lua_gettop(L);
  luaL_buffinit(L, &buffer);
  for (int n = 1; n <= count; n++) {
    luaL_addchar(&buffer, '<');
    lua_pushvalue(L, n);
    if (lua_type(L, n) == LUA_TFUNCTION) lua_call(L, 0, 1);
    luaL_addvalue(&buffer);
    luaL_addlstring(&buffer, ">?", 1);
    luaL_addstring(&buffer, ";");
  }
  luaL_addgsub(&buffer, "a.b..c", ".", "::");
  luaL_pushresult(&buffer);
  return lua_gettop(L) - count;
}

FUNCTION(stars) {
  luaL_Buffer buffer;
  size_t size = luaL_checkinteger(L, 1);
  memset(luaL_buffinitsize(L, &buffer, size), '*', size);
  buffer.n += size;
  memset(luaL_prepbuffsize(&buffer, size), '+', size);
  luaL_pushresultsize(&buffer, size);
  return lua_gettop(L) - 1;
}

FUNCTION(gsub) { return lua_pushstring(L, luaL_gsub(L, lua_tostring(L, 1), lua_tostring(L, 2), lua_tostring(L, 3))), 2; }

/* Chunks */

static const char *read_piece(lua_State *L, void *data, size_t *size) {
  (void)data;
  lua_pushvalue(L, 1);
  lua_call(L, 0, 1);
  lua_copy(L, -1, 4);
  lua_pop(L, 1);
  return lua_tolstring(L, 4, size);
}

FUNCTION(load) {
  lua_settop(L, 4);
  lua_pushinteger(L, lua_load(L, read_piece, NULL, lua_tostring(L, 2), lua_tostring(L, 3)));
  return lua_gettop(L) - 4;
}

FUNCTION(loadbuffer) {
  size_t len;
  const char *source = luaL_checklstring(L, 1, &len);
  return lua_pushinteger(L, luaL_loadbufferx(L, source, len, "=buffer", lua_tostring(L, 2))), 2;
}

FUNCTION(loadstring) { return lua_pushinteger(L, luaL_loadstring(L, lua_tostring(L, 1))), 2; }
FUNCTION(loadfile) { return lua_pushinteger(L, luaL_loadfilex(L, lua_tostring(L, 1), lua_tostring(L, 2))), 2; }

static int write_piece(lua_State *L, const void *piece, size_t size, void *data) {
  luaL_Buffer *buffer = data;
  if (!buffer->L) luaL_buffinit(L, buffer);
  luaL_addlstring(buffer, piece, size);
  return 0;
}

FUNCTION(dump) {
  luaL_Buffer buffer = {.L = NULL};
  int strips = lua_toboolean(L, 2);
  lua_settop(L, 1);
  if (lua_dump(L, write_piece, &buffer, strips) == 0) luaL_pushresult(&buffer);
  return lua_gettop(L);
}

/* Files */

static int close_stream(lua_State *L) {
  luaL_Stream *stream = luaL_checkudata(L, 1, "FILE*");
  printf("closing a stream of C's, marked closed: %d\n", stream->closef == NULL);
  return luaL_fileresult(L, fclose(stream->f) == 0, NULL);
}

FUNCTION(tmpfile) {
  luaL_Stream *stream = lua_newuserdatauv(L, sizeof *stream, 0);
  *stream = (luaL_Stream){NULL, NULL};
  luaL_setmetatable(L, "FILE*");
  *stream = (luaL_Stream){tmpfile(), close_stream};
  return 1;
}

FUNCTION(fputs) {
  luaL_Stream *stream = luaL_checkudata(L, 1, "FILE*");
  return lua_pushboolean(L, stream->closef && fputs(luaL_checkstring(L, 2), stream->f) >= 0), 1;
}

FUNCTION(fclose) {
  luaL_Stream *stream = luaL_checkudata(L, 1, "FILE*");
  lua_CFunction close = stream->closef;
  stream->closef = NULL;
  return lua_toboolean(L, 2) ? (fclose(stream->f), 0) : close(L);
}

/* The debug interface */

static void push_record(lua_State *L, const lua_Debug *r) {
  lua_pushfstring(L, "%s %s '%s' in %s (%s, %d) lines %d-%d at %d, %d upvalues %d params vararg:%d tail:%d",
                  r->what, r->namewhat, r->name, r->short_src, r->source, (int)r->srclen, r->linedefined,
                  r->lastlinedefined, r->currentline, r->nups, r->nparams, r->isvararg, r->istailcall != 0);
}

FUNCTION(getinfo) {
  lua_Debug record;
  lua_State *thread = lua_tothread(L, 3) ? lua_tothread(L, 3) : L;
  int is_function = lua_type(L, 1) == LUA_TFUNCTION, before = lua_gettop(L);
  if (is_function) lua_pushvalue(L, 1);
  else if (!lua_getstack(thread, integer_at(L, 1), &record)) return 0;
  const char *extra = luaL_optlstring(L, 2, "", NULL);
  char options[16];
  snprintf(options, sizeof options, "%snSlutr%s", is_function ? ">" : "", extra);
  lua_pushinteger(L, lua_getinfo(thread, options, &record));
  push_record(L, &record);
  return lua_gettop(L) - before;
}

FUNCTION(getlocal) {
  lua_Debug record;
  int n = pop_integer(L);
  if (lua_type(L, 1) == LUA_TFUNCTION) return lua_pushstring(L, lua_getlocal(L, NULL, n)), lua_gettop(L) - 1;
  lua_getstack(L, pop_integer(L), &record);
  return lua_pushstring(L, lua_getlocal(L, &record, n)), lua_gettop(L);
}

FUNCTION(setlocal) {
  lua_Debug record;
  lua_getstack(L, integer_at(L, 1), &record);
  return lua_pushstring(L, lua_setlocal(L, &record, integer_at(L, 2))), lua_gettop(L) - 2;
}

FUNCTION(getupvalue) { return lua_pushstring(L, lua_getupvalue(L, 1, integer_at(L, 2))), lua_gettop(L) - 2; }
FUNCTION(setupvalue) { return lua_pushstring(L, lua_setupvalue(L, 1, integer_at(L, 2))), lua_gettop(L) - 2; }
FUNCTION(upvalueid) { return lua_pushlightuserdata(L, lua_upvalueid(L, 1, integer_at(L, 2))), 1; }
FUNCTION(upvaluejoin) { return lua_upvaluejoin(L, 1, integer_at(L, 2), 3, integer_at(L, 4)), 0; }
FUNCTION(traceback) { return luaL_traceback(L, lua_tothread(L, 1), lua_tostring(L, 2), integer_at(L, 3)), 1; }

static void report_event(lua_State *L, lua_Debug *record) {
  int line = record->currentline;
  lua_getinfo(L, "nr", record);
  lua_getglobal(L, "on_event");
  lua_pushfstring(L, "%d %s %d (%d)", record->event, record->name, line, record->ntransfer);
  lua_call(L, 1, 0);
}

static void yield_at_event(lua_State *L, lua_Debug *record) {
  (void)record;
  lua_yieldk(L, 0, 0, NULL);
}

static void fail_at_event(lua_State *L, lua_Debug *record) {
  (void)record;
  lua_sethook(L, NULL, 0, 0);
  lua_pushstring(L, "stopped by a hook");
  lua_error(L);
}

FUNCTION(sethook) {
  static const char *const names[] = {"none", "report", "yield", "fail", NULL};
  static const lua_Hook hooks[] = {NULL, report_event, yield_at_event, fail_at_event};
  lua_sethook(lua_tothread(L, 1), hooks[luaL_checkoption(L, 2, NULL, names)], integer_at(L, 3), integer_at(L, 4));
  return 0;
}

FUNCTION(gethook) {
  lua_State *thread = lua_tothread(L, 1);
  lua_pushboolean(L, lua_gethook(thread) == report_event);
  lua_pushinteger(L, lua_gethookmask(thread));
  lua_pushinteger(L, lua_gethookcount(thread));
  return 3;
}

FUNCTION(without_hook) {
  lua_Hook hook = lua_gethook(L);
  int mask = lua_gethookmask(L), count = lua_gethookcount(L);
  lua_sethook(L, NULL, 0, 0);
  lua_call(L, 0, 0);
  lua_sethook(L, hook, mask, count);
  return 0;
}

static lua_State *alarmed;

static void on_alarm(int number) {
  (void)number;
  lua_sethook(alarmed, fail_at_event, 1 | 2 | 8, 1);
}

/* Sets a hook from a signal handler, after some milliseconds. */
FUNCTION(alarm) {
  struct itimerval timer = {.it_value = {0, 1000 * integer_at(L, 1)}};
  alarmed = L;
  signal(SIGALRM, on_alarm);
  setitimer(ITIMER_REAL, &timer, NULL);
  return 0;
}

/* States */

FUNCTION(gc) { return lua_pushinteger(L, lua_gc(L, integer_at(L, 1), (int)luaL_optinteger(L, 2, 0), 0, 0)), 1; }

static void print_warning(void *prefix, const char *piece, int is_continued) {
  printf("%s%s%s", (const char *)prefix, piece, is_continued ? "" : "\n");
}

FUNCTION(setwarnf) { return lua_setwarnf(L, lua_toboolean(L, 1) ? print_warning : NULL, "~"), 0; }
FUNCTION(warning) { return lua_warning(L, lua_tostring(L, 1), lua_toboolean(L, 2)), 0; }

static void *allocate(void *data, void *block, size_t old, size_t size) {
  (void)data, (void)old;
  return size ? realloc(block, size) : (free(block), NULL);
}

FUNCTION(allocator) {
  void *data, *seen;
  lua_Alloc own = lua_getallocf(L, &data);
  char *block = own(data, memcpy(own(data, NULL, 0, 4), "abc", 4), 4, 4000);
  lua_pushstring(L, block);
  own(data, block, 4000, 0);
  lua_setallocf(L, allocate, &data);
  int is_set = lua_getallocf(L, &seen) == allocate && seen == &data;
  lua_setallocf(L, own, data);
  return lua_pushboolean(L, is_set), 2;
}

int luaopen_probe(lua_State *L) {
  luaL_checkversion_(L, 504, 136);
  lua_createtable(L, 0, function_count);
  luaL_setfuncs(L, functions, 0);
  return 1;
}

/* A module within the library, which says how `require` has called it. */
int luaopen_probe_inner(lua_State *L) {
  return lua_pushfstring(L, "%s from %s", lua_tostring(L, 1), strrchr(lua_tostring(L, 2), '/')), 1;
}

typedef struct {
  lua_State *state;
  const char *source;
  pthread_t thread;
} Task;

static void *run_task(void *data) {
  Task *task = data;
  if (luaL_loadstring(task->state, task->source) == LUA_OK) lua_pcall(task->state, 0, 1, 0);
  return NULL;
}

/* Runs a source in a new state, with the libraries that the other arguments name. */
FUNCTION(in_new_state) {
  static const char *const names[] = {"_G", "coroutine", "debug", "io", "math", "os", "package", "string", "table", "utf8", NULL};
  static const lua_CFunction openers[] = {luaopen_base, luaopen_coroutine, luaopen_debug, luaopen_io, luaopen_math,
                                          luaopen_os, luaopen_package, luaopen_string, luaopen_table, luaopen_utf8};
  Task task = {.state = lua_newstate(allocate, NULL), .source = luaL_checkstring(L, 1)};
  for (int n = 2; n <= lua_gettop(L); n++) {
    int chosen = luaL_checkoption(L, n, NULL, names);
    luaL_requiref(task.state, names[chosen], openers[chosen], 1);
  }
  lua_settop(task.state, 0);
  run_task(&task);
  lua_pushstring(L, lua_tostring(task.state, -1));
  lua_close(task.state);
  return 1;
}

/* Runs each source on a thread of its own, in a state that this thread makes and closes. */
FUNCTION(on_threads) {
  Task tasks[8];
  int count = lua_gettop(L);
  for (int n = 0; n < count; n++) {
    tasks[n] = (Task){.state = luaL_newstate(), .source = luaL_checkstring(L, n + 1)};
    luaL_openlibs(tasks[n].state);
    luaL_requiref(tasks[n].state, "probe", luaopen_probe, 1);
    pthread_create(&tasks[n].thread, NULL, run_task, &tasks[n]);
  }
  for (int n = 0; n < count; n++) {
    pthread_join(tasks[n].thread, NULL);
    lua_pushstring(L, lua_tostring(tasks[n].state, -1));
    lua_close(tasks[n].state);
  }
  return count;
}

static lua_State *panicked;

static int exit_at_panic(lua_State *L) {
  printf("panic: %s\n", lua_tostring(L, -1));
  exit(0);
}

/* Ends the process by an error that nobody catches. */
FUNCTION(panic) {
  panicked = luaL_newstate();
  lua_atpanic(panicked, exit_at_panic);
  luaL_loadstring(panicked, luaL_checkstring(L, 1));
  lua_call(panicked, 0, 0);
  return 0;
}
