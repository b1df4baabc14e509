//! Joins the descriptors of several units, so that their graphs can be optimized together.
//!
//! Invariant: the first unit's descriptors keep their numbers, and all units have the same tags.

use moonwake_ir::{
    Descr, Descrs, FieldDescr, FieldId, FunctionDescr, FunctionId, Graph, Layout, Role, TypeDescr,
    TypeId,
};

/// Where one unit's descriptors are among the joined ones.
pub struct Renaming {
    types: Vec<TypeId>,
    fields: Vec<FieldId>,
    functions: Vec<FunctionId>,
}

impl Renaming {
    /// Adds what `all` lacks of `own`. `known` tells which of its fields are there already.
    pub fn add(
        all: &mut Descrs,
        own: &Descrs,
        known: impl Fn(FieldId) -> Option<FieldId>,
    ) -> Renaming {
        let mut count = all.types.len() as u32;
        let place = |descr: &TypeDescr| {
            let found = all.types.iter().position(|other| other.name == descr.name);
            count += u32::from(found.is_none());
            TypeId(found.map_or(count - 1, |index| index as u32))
        };
        let types: Vec<_> = own.types.iter().map(place).collect();
        for (descr, id) in own.types.iter().zip(&types) {
            if id.index() == all.types.len() {
                let mut descr = descr.clone();
                if let Layout::Class { parent: Some(parent), .. } = &mut descr.layout {
                    *parent = types[parent.index()];
                }
                all.add_type(descr);
            }
        }
        let fields = (0..).map(FieldId).zip(&own.fields);
        let fields = fields.map(|(id, it)| known(id).unwrap_or_else(|| add_field(all, it, &types)));
        let fields = fields.collect();
        let functions = own.functions.iter().map(|it| find_function(all, it, &types)).collect();
        all.ref_names.extend(own.ref_names.clone());
        all.literals.extend(own.literals.clone());
        Renaming { types, fields, functions }
    }

    pub fn field(&self, own: FieldId) -> FieldId {
        self.fields[own.index()]
    }

    /// For a region, which names descriptors nowhere but in its operations.
    pub fn apply(&self, region: &mut Graph) {
        for op in region.blocks.iter_mut().flat_map(|block| &mut block.ops) {
            match &mut op.descr {
                Descr::Type(id) => *id = self.types[id.index()],
                Descr::Field(id) => *id = self.fields[id.index()],
                Descr::Function(id) => *id = self.functions[id.index()],
                Descr::None | Descr::Tag(_) => {}
            }
        }
    }
}

fn add_field(all: &mut Descrs, field: &FieldDescr, types: &[TypeId]) -> FieldId {
    let is_free = |name: &String| all.fields.iter().all(|other| other.name != *name);
    let numbered = (2..).map(|n| format!("{}_{n}", field.name));
    let name = [field.name.clone()].into_iter().chain(numbered).find(is_free).expect("endless");
    all.add_field(FieldDescr { owner: types[field.owner.index()], name, place: field.place })
}

fn find_function(all: &mut Descrs, function: &FunctionDescr, types: &[TypeId]) -> FunctionId {
    if let Some(index) = all.functions.iter().position(|other| other.name == function.name) {
        return FunctionId(index as u32);
    }
    let mut function = function.clone();
    function.role =
        function.role.map(|role: Role| role.with_type(types[role.string_type().index()]));
    all.add_function(function)
}
