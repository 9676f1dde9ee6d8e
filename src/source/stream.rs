//! The backend over a row source: each pass reads every block, and the replies merge in the order of the rows.

use std::sync::{Mutex, PoisonError};

use super::{Block, RowSource};
use crate::backend::cpu::Cpu;
use crate::backend::rows::HeldRows;
use crate::backend::{Affine, Backend, Host, Info, Pass, Passes, Reply, Request, RowData};
use crate::error::expect_count;
use crate::parts::fold_in_order;
use crate::{Device, Error, Precision, Result, Work};

/// Parts are read at the same time up to this many bytes, and mapped rows up to this many are kept in memory.
const BYTES_IN_FLIGHT: usize = 256 << 20;

pub(super) struct Stream<'a> {
    source: &'a dyn RowSource,
    starts: &'a [usize],
    device: Device,
    rows: RowData<'a>,
    info: Mutex<Info>,
    host: Host,
}

/// Shows the blocks of a part with their first rows, holding the source to its stated shape.
pub(super) fn read(
    source: &dyn RowSource,
    starts: &[usize],
    part: usize,
    visit: &mut (dyn FnMut(usize, Block<'_>) -> Result<()> + Send),
) -> Result<()> {
    let (what, mut next) = (format!("rows in part {part} of the source"), starts[part]);
    let check = |found: usize| expect_count(&what, starts[part + 1] - starts[part], found - starts[part]);
    source.read(part, &mut |block| {
        let (rows, columns) = block.x.dim();
        expect_count("columns of a block of the source", source.columns(), columns)?;
        if block.x.precision() != source.precision() {
            return Err(Error::Backend("a block does not have the precision that its source states".into()));
        }
        next += rows;
        if next > starts[part + 1] {
            check(next)?;
        }
        if rows == 0 { Ok(()) } else { visit(next - rows, block) }
    })?;
    check(next)
}

fn append(total: &mut Option<Reply>, reply: Reply) -> Result<()> {
    *total = Some(match total.take() {
        Some(total) => total.merge(reply)?,
        None => reply,
    });
    Ok(())
}

impl<'a> Stream<'a> {
    pub fn new(
        source: &'a dyn RowSource,
        starts: &'a [usize],
        device: &Device,
        rows: RowData<'a>,
    ) -> Result<Self> {
        let (count, columns) = (starts[starts.len() - 1], source.columns());
        if count == 0 || columns == 0 {
            return Err(Error::shape(if count == 0 { "rows of X" } else { "columns of X" }, "at least 1", 0));
        }
        device.host().install(|| rows.check(count))?;
        // A block is read once per upload, which never repays one, so only a GPU that was asked for is used.
        let (name, precision) = match device.adapter() {
            Some(_) => (device.name(), Precision::Single),
            None => ("cpu".into(), source.precision()),
        };
        let info = Mutex::new(Info { rows: count, columns, precision, device: name, moved_to_cpu: None });
        Ok(Self { source, starts, device: device.clone(), rows, info, host: device.host().for_call() })
    }

    pub fn into_passes(self) -> Passes<'a> {
        let host = self.host.clone();
        Passes::new(Box::new(self), host)
    }

    fn own_classes(&self) -> Option<usize> {
        self.source.classes().filter(|_| self.rows.labels.is_none())
    }

    fn run_part(&self, part: usize, request: &Request) -> Result<Option<Reply>> {
        let (device, mut total) = (self.device.quiet(), None);
        read(self.source, self.starts, part, &mut |first_row, Block { x, labels }| {
            // A pass can take minutes, so it can be cancelled between blocks.
            self.host.watch.check()?;
            let mut rows = self.rows.slice(first_row..first_row + x.dim().0);
            if let Some(n_classes) = self.own_classes() {
                rows = RowData { labels: Some(labels.unwrap_or_default()), n_classes, ..rows };
            }
            if !request.pass.reads_all_rows() {
                rows.check(x.dim().0)?;
                return append(&mut total, Cpu::new(x.reborrow(), rows, &self.host).run(request)?);
            }
            let passes = device.prepare_for(x.reborrow(), rows, Work::once(0))?;
            append(&mut total, passes.run(request)?)?;
            if let Some(why) = passes.report().moved_to_cpu {
                self.info.lock().unwrap_or_else(PoisonError::into_inner).moved_to_cpu = Some(why);
            }
            Ok(())
        })?;
        Ok(total)
    }

    fn bytes(&self, values: usize) -> usize {
        values.saturating_mul(self.source.precision().pick(4, 8))
    }
}

impl Backend for Stream<'_> {
    fn info(&self) -> Info {
        self.info.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn run(&self, request: &Request) -> Result<Reply> {
        let parts = self.starts.len() - 1;
        if request.pass == Pass::Census && self.own_classes().is_none() {
            return Ok(Reply::Census(self.rows.census(self.starts[parts])));
        }
        let largest = self.starts.windows(2).map(|part| part[1] - part[0]).max().unwrap_or(1);
        let at_once = BYTES_IN_FLIGHT / self.bytes(largest.saturating_mul(self.source.columns()));
        let window = at_once.clamp(1, 4 * rayon::current_num_threads());
        let total = fold_in_order(
            (parts, window),
            None,
            &|part| self.run_part(part, request),
            &|mut total, reply| reply.map_or(Ok(()), |reply| append(&mut total, reply)).map(|()| total),
        )?;
        total.ok_or_else(|| Error::shape("rows of X", "at least 1", 0))
    }

    fn materialise(&self, view: &Affine) -> Result<Option<Box<dyn Backend + '_>>> {
        let values = self.info().rows.saturating_mul(view.outputs());
        if self.bytes(values) > BYTES_IN_FLIGHT || self.own_classes().is_some() {
            return Ok(None);
        }
        match self.run(&Pass::Project(view.clone()).into())? {
            Reply::Project(x) => Ok(Some(Box::new(Cpu::owning(x, HeldRows::Lent(self.rows), &self.host)))),
            _ => Ok(None),
        }
    }
}
