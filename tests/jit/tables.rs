//! What compiled code does with each representation of a table.

use super::{assert_stays_compiled, loop_body, run};

/// The operations of the last loop that start with `prefix`.
#[track_caller]
fn count(code: &str, expected: &str, prefix: &str) -> usize {
    let run = run(code, expected);
    assert_stays_compiled(&run);
    loop_body(&run).iter().filter(|op| op.starts_with(prefix)).count()
}

#[test]
fn a_read_and_a_write_of_one_key_share_their_search() {
    for key in ["'k' .. i", "i * 1000003", "{}"] {
        let code = format!(
            "local keys, t = {{}}, {{}}
             for i = 1, 64 do keys[i] = {key} t[keys[i]] = 0 end
             for i = 1, 64000 do local k = keys[i % 64 + 1] t[k] = (t[k] or 0) + 1 end
             print(t[keys[1]])"
        );
        assert_eq!(count(&code, "1000", "call"), 1, "{key}");
    }
}

#[test]
fn a_computed_name_among_few_needs_no_search() {
    let code = "local names, tables = { 'a', 'b', 'c' }, { { a = 1, b = 2, c = 3 }, { c = 1, a = 2, b = 3, d = 4 } }
        for i = 1, 60000 do local t, k = tables[i % 2 + 1], names[i % 3 + 1] t[k] = t[k] + 1 end
        print(tables[1].a, tables[2].b)";
    let run = run(code, "10001\t10003");
    assert_stays_compiled(&run);
    assert!(run.dump.contains("descr=slot_at") && run.dump.contains("descr=overwrite"));
    assert!(!run.dump.contains("descr=get)") && !run.dump.contains("descr=set)"));
}

#[test]
fn a_computed_name_among_few_minds_metamethods_types_and_constants() {
    let code = "local log, names, sum = 0, { 'x', 'f', 'y' }, 0
        local meta = { __newindex = function() log = log + 1 end, __index = function() return 7 end }
        local function one() return 1 end
        local t = setmetatable({ x = 1, f = one, y = 2 }, meta)
        local function put(k, v) t[k] = v end
        local function get(k) return t[k] end
        for i = 1, 9000 do
          put(i % 2 == 0 and 'x' or 'y', i < 3000 and i or 0.5)
          if i == 5000 then put(names[2], function() return 2 end) end
          if i == 7000 then put(names[3], nil) end
          sum = sum + t.x + t.f() + get(names[i % 2 * 2 + 1]) + get(i < 8000 and 'x' or 'z')
        end
        print(sum, log)";
    assert!(run(code, "13527511.0\t1000").dump.contains("descr=overwrite"));
}

#[test]
fn scopes_of_any_depth_share_one_lookup() {
    let code = "local scopes, names, sum = { { v1 = 1, top = 1 } }, { 'v1' }, 0
        for n = 2, 40 do
          names[n] = 'v' .. n
          scopes[n] = setmetatable({ [names[n]] = n }, { __index = scopes[n - 1] })
        end
        local function find(scope, name) return scope[name] or 0 end
        for i = 1, 61000 do
          if i == 60001 then setmetatable(scopes[1], { __index = function() return 1000 end }) end
          sum = sum + find(scopes[i % 40 + 1], names[i % 37 + 1]) + scopes[40].top
        end
        print(sum)";
    let run = run(code, "972842");
    assert!(run.count("guard_failures") < 1000, "{}", run.count("guard_failures"));
    assert!(run.dump.contains("descr=look_up_key"));
    assert!(run.count("bridges") < 60, "{}", run.count("bridges"));
}

#[test]
fn a_search_for_an_unchanging_key_leaves_the_loop() {
    let code = "local t, key, sum = {}, {}, 0
        t[key] = 3
        for i = 1, 50000 do sum = sum + t[key] end
        print(sum)";
    assert_eq!(count(code, "150000", "call"), 0);
}

#[test]
fn an_array_from_zero_has_one_bounds_check_per_access() {
    let code = "local t, sum = {}, 0
        for i = 0, 255 do t[i] = i end
        for i = 1, 51200 do sum = sum + t[i % 256] end
        print(sum)";
    assert_eq!(count(code, "6528000", "getfield"), 0);
    assert_eq!(count(code, "6528000", "call"), 0);
}

#[test]
fn one_guard_serves_all_shapes_that_have_a_field_in_one_place() {
    let code = "local all, sum = {}, 0
        for i = 1, 40 do all[i] = load('return { x = 1, other' .. i .. ' = 2 }')() end
        for i = 1, 50000 do local o = all[i % 40 + 1] o.x = o.x + 1 sum = sum + o.x end
        print(sum)";
    let run = run(code, "31325000");
    assert_stays_compiled(&run);
    assert!(!run.dump.contains("descr=look_up") && !run.dump.contains("descr=set"), "{}", run.dump);
}

#[test]
fn a_loop_that_fills_an_array_makes_it_no_larger_than_needed() {
    let code = "local function row(n) local t = {} for i = 1, n do t[i] = i end return t end
        for i = 1, 20 do row(600) end
        collectgarbage()
        local before, rows = collectgarbage('count'), {}
        for i = 1, 100 do rows[i] = row(520) end
        collectgarbage()
        print((collectgarbage('count') - before) / #rows < 7)";
    let compiled = super::Run::of(&["--jit=eager", "-e", code]);
    assert_eq!(compiled.output.trim_end(), "true");
}

#[test]
fn a_match_that_is_only_measured_is_never_made() {
    let code = |pattern: &str| {
        format!(
            "local text, sum = ('12 '):rep(20000), 0
             for i = 1, #text, 3 do sum = sum + #text:match('{pattern}', i) end
             print(sum)"
        )
    };
    assert_eq!(count(&code("^%d+"), "40000", "call"), 1);
    assert_eq!(count(&code("^%d"), "20000", "call"), 0);
}

#[test]
fn a_shape_proves_the_tags_of_its_fields() {
    let code = |odd: &str| {
        format!(
            "local function node(weight, next) return {{ weight = weight, next = next }} end
             local first, sum = node({odd}, {{}}), 0
             local ring = first
             for i = 1, 9 do ring = node(i, ring) end
             first.next = ring
             for i = 1, 50000 do ring = ring.next sum = sum + (ring.weight and 1) end
             print(sum)"
        )
    };
    assert_eq!(count(&code("0"), "50000", "guard_tag"), 0);
    assert_eq!(count(&code("0"), "50000", "tag_of"), 0);
    assert!(count(&code("'odd'"), "50000", "tag_of") > 0);
}

#[test]
fn a_shape_proves_a_method() {
    let own = "local o = { n = 1 } function o:get() return self.n end all = { o, o }";
    let inherited = "local Class = { get = function(self) return self.n end }
        for i = 1, 2 do all[i] = setmetatable({ n = 1 }, { __index = Class }) end";
    for objects in [own, inherited] {
        let code = format!(
            "local all, sum = {{}}, 0
             {objects}
             for i = 1, 50000 do sum = sum + all[i % 2 + 1]:get() end
             print(sum)"
        );
        assert_eq!(count(&code, "50000", "guard_value"), 1, "{objects}");
    }
}

#[test]
fn types_that_keep_widening_stop_being_relied_on() {
    let code = "local o = load('return {' .. ('f = 1,'):rep(25):gsub('()f', 'f%1') .. '}')()
        local names, sum = {}, 0
        for name in pairs(o) do names[#names + 1] = name end
        for _, name in ipairs(names) do
          local add = load('local o, s = ..., 0 for i = 1, 999 do s = s + o.' .. name .. ' end return s')
          sum = sum + add(o)
          o[name] = 0.5
          collectgarbage('stop')
        end
        print(sum)";
    assert_eq!(run(code, "24975").count("invalidations"), 8);
}

#[test]
fn a_string_that_is_only_looked_up_or_compared_is_never_made() {
    for (keys, test) in
        [(0, "s:sub(i, i) == 'b'"), (3, "t[s:sub(i, i + 1)]"), (99, "t[s:sub(i, i) .. 'c']")]
    {
        let code = format!(
            "local s, t, n = ('abc'):rep(20000), {{ bc = true }}, 0
             for i = 1, {keys} do t['k' .. i] = i end
             for i = 1, #s - 1 do if {test} then n = n + 1 end end
             print(n)"
        );
        let run = run(&code, "20000");
        assert_stays_compiled(&run);
        let (_, last) = run.dump.rsplit_once("# ====").expect("a unit has a heading");
        assert!(!last.contains("descr=slice") && !last.contains("descr=concat"), "{last}");
    }
}

#[test]
fn a_read_and_a_write_of_one_float_key_share_their_search() {
    let code = "local t = {}
        for i = 0, 63 do t[i + 0.5] = 0 end
        for i = 1, 64000 do local k = i % 64 + 0.5 t[k] = t[k] + 1 end
        print(t[1.5])";
    let run = run(code, "1000");
    assert_stays_compiled(&run);
    let (_, body) = run.dump.rsplit_once("\nL").expect("a loop has a label");
    assert_eq!(body.matches("descr=find_entry").count(), 1, "{body}");
}

#[test]
fn appending_to_a_private_string_makes_little_garbage() {
    let code = |leak: &str| {
        format!(
            "collectgarbage('stop')
             local s = ''
             for i = 1, 3000 do s = s .. 'piece' {leak} end
             print(#s, collectgarbage('count') < 3000)"
        )
    };
    for (leak, expected) in [("", "15000\ttrue"), ("Latest = s", "15000\tfalse")] {
        assert_eq!(super::Run::of(&["--jit=eager", "-e", &code(leak)]).output.trim_end(), expected);
    }
}

#[test]
fn a_loop_over_rows_of_several_kinds_gets_a_copy_for_each() {
    let code = "local sum = 0
        for row = 1, 30 do
          local t = {}
          for i = 1, 100 do t[i] = 0 end
          for _ = 1, 20 do for i = 1, #t do t[i] = t[i] + 0.5 end end
          sum = sum + t[7]
        end
        print(sum)";
    assert!(run(code, "300.0").dump.contains("vec_float_add"));
}

#[test]
fn a_divisor_that_is_declared_as_a_constant_is_one() {
    let code = "local size, sum = 256, 0 for i = 1, 51200 do sum = sum + i % size end print(sum)";
    assert_eq!(count(code, "6528000", "int_floor_mod"), 0);
}

#[test]
fn a_loop_selects_from_any_number_of_varargs() {
    let code = "local function total(...)
          local sum = 0
          for i = 1, select('#', ...) do
            local first = ...
            sum = sum + select(i, ...) * first + select(-i, ...) + select('#', ...)
          end
          return sum
        end
        local items, sum = {}, 0
        for i = 1, 2000 do items[i] = i end
        for n = 1960, 2000 do sum = sum + total(table.unpack(items, 1, n)) end
        print(sum + total())";
    let run = run(code, "321565460");
    assert_stays_compiled(&run);
    assert!(run.dump.contains("descr=vararg)"), "{}", run.dump);
}

#[test]
fn the_floor_of_a_quotient_of_integers_needs_no_floats() {
    let code = "local sum = 0 for i = 1, 50000 do sum = sum + math.floor(i / 10) end print(sum)";
    assert_eq!(count(code, "124980000", "float"), 0);
    let edges = "local sum = 0
        for _, n in ipairs { 0, -99, (1 << 53) - 99, math.maxinteger - 200 } do
          for i = n, n + 199 do sum = sum * 31 + math.floor(i / 3) end
        end
        print(sum)";
    run(edges, "5492146585816469188");
}

#[test]
fn metatables_that_keep_dying_stop_taking_code_with_them() {
    let code = "local function get(self) return self.n end
        local function item(class, n) return setmetatable({ n = n }, class) end
        local function read(object) return object:get() end
        local sum = 0
        for document = 1, 40 do
          local class = { get = get }
          class.__index = class
          for i = 1, 500 do sum = sum + read(item(class, i)) end
          class = nil
          collectgarbage()
        end
        print(sum)";
    let run = run(code, "5010000");
    assert!(run.count("invalidations") <= 8, "{}", run.count("invalidations"));
    assert_stays_compiled(&run);
}

#[test]
fn a_character_needs_no_call() {
    let code = "local text, seen = ('az_A'):rep(10000), {}
        for i = 1, #text do
          local c = text:sub(i, i)
          seen[1] = c >= '!' and c <= '~' and c
        end
        print(seen[1])";
    assert_eq!(count(code, "A", "call"), 0);
}

#[test]
fn a_slice_that_is_only_compared_is_never_made() {
    let code = "local text, prefix, sum = ('a long prefix'):rep(3), ('a long'):rep(1), 0
        for i = 1, 39000 do
          local at = i % 3 * 13 + 1
          if text:sub(at, at + 5) == prefix then sum = sum + 1 end
        end
        print(sum)";
    assert_eq!(count(code, "39000", "call"), 1);
    assert!(run(code, "39000").dump.contains("descr=comparand"));
}

#[test]
fn a_traversal_of_records_calls_nothing_whatever_their_shapes() {
    let code = "local all, sum = {}, 0
        for i = 1, 40 do
          all[i] = load('return { x = 1, other' .. i .. ' = 2 }')()
          all[i].later = 3
        end
        for i = 1, 20000 do for _, v in pairs(all[i % 40 + 1]) do sum = sum + v end end
        print(sum)";
    let run = run(code, "120000");
    assert_stays_compiled(&run);
    assert!(run.dump.contains("descr=slot_at") && !run.dump.contains("next_entry"), "{}", run.dump);
}

#[test]
fn rawset_is_a_plain_store() {
    let code = "local t = setmetatable({ x = 0, 0 }, { __newindex = error })
        for i = 1, 50000 do rawset(t, 'x', i) rawset(t, 1, t.x + t[1]) end
        print(t[1])";
    assert_eq!(count(code, "1250025000", "call"), 0);
}

#[test]
fn a_constructor_that_repeats_its_index_leaves_the_class_constant() {
    let code = "local A, B = { k = 1 }, { k = 100 }
        function A:new(to) self.__index = to return setmetatable({}, self) end
        function A:get() return self.k end
        local first, sum = A:new(A), 0
        for i = 1, 100 do sum = sum + first:get() end
        for i = 1, 100 do sum = sum + A:new(A):get() end";
    assert_eq!(run(&format!("{code} print(sum)"), "200").count("invalidations"), 0);
    let change = "for i = 1, 100 do sum = sum + A:new(i > 90 and B or A).k + first.k end";
    assert!(run(&format!("{code} {change} print(sum)"), "2380").count("invalidations") > 0);
}

#[test]
fn a_table_of_counts_is_a_dictionary_from_its_first_key() {
    let code = "local keys, t = { 'a', 'b', 'c' }, {}
        for i = 1, 60000 do local k = keys[i % 3 + 1] t[k] = (t[k] or 0) + 1 end
        print(t.a, next(t))";
    assert_eq!(count(code, "20000\tb\t20000", "call"), 1);
}

#[test]
fn a_copy_of_a_record_with_defaults_keeps_its_shape() {
    let code = "local t, sum = {}, 0
        for k, v in pairs { x = 1, y = 2 } do if t[k] == nil then t[k] = v end end
        for i = 1, 50000 do t.x = t.y + i sum = sum + t.x end
        print(sum)";
    assert!(!run(code, "1250125000").dump.contains("find_entry"));
}

#[test]
fn a_metatable_that_only_names_the_class_is_not_made() {
    let code = "local Class, kept = { get = function(self) return self.x end }, {}
        for i = 1, 50000 do kept.last = setmetatable({ x = i }, { __index = Class }) end
        print(kept.last:get(), getmetatable(kept.last).__index == Class)";
    assert_eq!(count(code, "50000\ttrue", "new"), 1);
}

#[test]
fn a_method_of_many_classes_comes_from_the_cache_until_it_changes() {
    let code = "local all, sum = {}, 0
        for i = 1, 12 do
          local class = { get = function() return i end }
          class.__index = class
          all[i] = setmetatable({}, class)
        end
        for i = 1, 60000 do
          sum = sum + all[i % 12 + 1]:get()
          if i == 30000 then getmetatable(all[12]).get = os.time all[11].get = all[1].get all[12] = all[2] end
        end
        print(sum)";
    assert!(run(code, "340000").dump.contains("descr=look_up_inherited"));
}

#[test]
fn a_character_between_two_loads_of_one_position_needs_no_slice() {
    let code = "local lexer, count = { text = ('ab '):rep(1000), at = 0 }, 0
        for i = 1, 3000 do
          lexer.at = lexer.at + 1
          lexer.current = lexer.text:sub(lexer.at, lexer.at)
          if lexer.current == ' ' then count = count + 1 end
        end
        print(count)";
    let run = run(code, "1000");
    assert!(!run.dump.contains("descr=slice"), "{}", run.dump);
}

#[test]
fn a_repeated_position_may_be_a_whole_float() {
    let code = "local text, cursor, count = 'a b', {}, 0
        for i = 1, 30000 do
          cursor.at = i % 3 + 1.0
          if text:sub(cursor.at, cursor.at) == ' ' then count = count + 1 end
          count = count + text:byte(cursor.at, cursor.at)
        end
        print(count)";
    assert_stays_compiled(&run(code, "2280000"));
}

#[test]
fn a_format_that_only_inserts_is_a_concatenation() {
    let code = "local items, length, last = { 'a\\0b', 7, 2.5 }, 0
        for i = 1, 3000 do
          last = ('%s=%d%% %s'):format('key', i, items[i // 1500 + 1])
          length = length + #last
        end
        print(length, last)";
    let run = run(code, "34893\tkey=3000% 2.5");
    assert!(
        run.dump.contains("descr=join") && !run.dump.contains("descr=string.format"),
        "{}",
        run.dump
    );
}

#[test]
fn a_hash_part_that_gives_its_pages_back_loses_nothing() {
    let code = "for _, mode in ipairs { '', 'k', 'v' } do
          local t, keep, sum = setmetatable({}, { __mode = mode }), {}, 0
          for i = 1, 70000 do
            local key, value = {}, { i }
            t[key], keep[2 * i - 1], keep[2 * i] = value, key, value
          end
          collectgarbage()
          for i = 1, 70000 do sum = sum + t[keep[2 * i - 1]][1] end
          for _, value in pairs(t) do sum = sum + value[1] end
          print(sum)
        end";
    let run = crate::Run::of(&["--jit=eager", "--stress=collector", "-e", code]);
    assert_eq!(run.output, "4900070000\n".repeat(3));
}

#[test]
fn metatables_without_metamethods_share_their_tables_code() {
    let code = "local sum, kinds = 0, 0
        for round = 1, 60 do
          local mark = { kind = round }
          for i = 1, 1000 do
            local t = setmetatable({ x = i }, mark)
            if round == 60 and i == 990 then mark.__index = function() return 5 end end
            sum, kinds = sum + t.x + (t.y or 0), kinds + getmetatable(t).kind
          end
          collectgarbage()
        end
        print(sum, kinds)";
    let run = run(code, "30030055\t1830000");
    assert_stays_compiled(&run);
    assert_eq!(run.count("invalidations"), 0);
}

#[test]
fn a_string_of_several_codes_needs_no_builtin() {
    let code = "local sum, errors = 0, 0
        for i = 1, 30000 do
          local a, b = i % 256, i // 256 + (i % 10000 == 0 and 256 or 0)
          local ok, s = pcall(string.char, a, 0, b, 255, 1, 2, 3, 4, b, a)
          if ok then sum = sum + #s + s:byte(1) + s:byte(4) + s:byte(9) + s:byte(-1) else errors = errors + 1 end
          assert(string.char(a, 200) == string.char(a) .. '\\200')
        end
        print(sum, errors)";
    let run = run(code, "17331840\t3");
    assert_stays_compiled(&run);
    assert!(run.dump.contains("descr=unpack_bytes"));
}

#[test]
fn pieces_of_every_length_are_joined_whole() {
    let code = "local text, wrong = 'abcdefghijklmnopqrstuvwxyz', 0
        for i = 0, 26 * 26 * 26 - 1 do
          local a, b, c = text:sub(1, i % 26), text:sub(-(i // 26 % 26) - 1), text:sub(2, i // 676)
          local parts = { a, b, c }
          local whole = string.format('%s%s%s%.0s', a, b, c, i)
          if parts[1] .. parts[2] .. parts[3] ~= whole or table.concat(parts) ~= whole
            or table.concat({ a, c }, b) ~= whole then wrong = wrong + 1 end
        end
        print(wrong)";
    run(code, "0");
}

#[test]
fn a_constructor_around_nil_is_empty_and_can_grow() {
    let code = "local function maybe(i) if i % 2 == 0 then return nil end return i end
        local count = 0
        for i = 1, 30000 do
          local t, u = { maybe(i) }, { [1] = 'replaced', maybe(i) }
          t[#t + 1] = 0
          count = count + #t + #u + (next(u) and 10 or 0)
        end
        print(count)";
    assert_stays_compiled(&run(code, "210000"));
}
