//! The file format of fitted models: versioned JSON whose numbers read back to the same bits.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::expect_count;
use crate::files::{file_error, write_atomically};
use crate::table::FittedEncoder;
use crate::{
    AnyLabel, Error, FittedClassifier, FittedCovariance, FittedPca, FittedPipeline, FittedScaler, Label,
    Result,
};

const FORMAT: &str = "eigenfit";
/// Version 1 lacks only fields that have defaults.
const VERSION: u64 = 2;

/// Any fitted model. A bare classifier is a pipeline of one step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, clippy::large_enum_variant, reason = "a file holds one")]
pub enum Model<L = AnyLabel> {
    Scaler(FittedScaler),
    Covariance(FittedCovariance),
    Pca(FittedPca),
    Classifier(FittedPipeline<L>),
}

/// What a model file holds. With the default labels, it can load any such file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelFile<L = AnyLabel> {
    /// The names of the columns of X, if they are known.
    pub columns: Option<Vec<String>>,
    /// The step that makes X from a table, if the model was fitted to one.
    pub encoder: Option<FittedEncoder>,
    /// The model.
    pub model: Model<L>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u64,
}

#[derive(Serialize)]
struct Versioned<'a, L> {
    #[serde(flatten)]
    header: Header,
    #[serde(flatten)]
    file: &'a ModelFile<L>,
}

impl<L: Label> Model<L> {
    /// The columns of X.
    pub fn columns(&self) -> usize {
        match self {
            Self::Scaler(model) => model.mean().len(),
            Self::Covariance(model) => model.mean().len(),
            Self::Pca(model) => model.mean().len(),
            Self::Classifier(model) => model.coefficients().ncols(),
        }
    }

    /// `scaler`, `covariance`, `PCA` or `classifier`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Scaler(_) => "scaler",
            Self::Covariance(_) => "covariance",
            Self::Pca(_) => "PCA",
            Self::Classifier(_) => "classifier",
        }
    }
}

impl<L: Label + Serialize + DeserializeOwned> ModelFile<L> {
    /// The model alone.
    pub fn new(model: Model<L>) -> Self {
        Self { columns: None, encoder: None, model }
    }

    fn check(&self) -> Result<()> {
        match &self.model {
            Model::Scaler(model) => model.check(),
            Model::Covariance(model) => model.check(),
            Model::Pca(model) => model.check(),
            Model::Classifier(model) => model.check(),
        }?;
        if let Some(names) = &self.columns {
            expect_count("number of column names", self.model.columns(), names.len())?;
        }
        self.encoder.iter().try_for_each(|encoder| {
            encoder.check()?;
            expect_count("columns that the encoder makes", self.model.columns(), encoder.n_features())
        })
    }

    /// The text of the file.
    pub fn to_json(&self) -> Result<String> {
        self.check()?;
        let header = Header { format: FORMAT.into(), version: VERSION };
        serde_json::to_string(&Versioned { header, file: self })
            .map_err(|error| Error::Model(error.to_string()))
    }

    /// Reads and checks the bytes of a file.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        // A cut inside a number does not read as the end of the input.
        let is_open = json.starts_with(b"{") && !json.trim_ascii_end().ends_with(b"}");
        let invalid = |error: serde_json::Error| {
            Error::Model(if error.is_eof() || is_open {
                format!("it is cut short: {error}")
            } else {
                error.to_string()
            })
        };
        let Header { format, version } = serde_json::from_slice(json).map_err(invalid)?;
        if format != FORMAT {
            return Err(Error::Model(format!("its format is {format:?}")));
        }
        if !(1..=VERSION).contains(&version) {
            let advice = if version > VERSION { "; it needs a newer eigenfit" } else { "" };
            return Err(Error::Model(format!(
                "it has format version {version} and this release reads 1 to {VERSION}{advice}"
            )));
        }
        let file: Self = serde_json::from_slice(json).map_err(invalid)?;
        match file.check() {
            Ok(()) => Ok(file),
            Err(error @ Error::Model(_)) => Err(error),
            Err(error) => Err(Error::Model(error.to_string())),
        }
    }

    /// Writes the file. An existing one is replaced only once the new one is complete.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let json = self.to_json()?;
        write_atomically(path, |file| writeln!(file, "{json}"))
    }

    /// Reads and checks a file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let json = std::fs::read(path).map_err(|error| file_error(path, error))?;
        Self::from_json(&json).map_err(|error| file_error(path, error))
    }
}

macro_rules! saved {
    ($(impl[$($l:ident)?] $model:ty => $kind:ident, $name:literal, $labels:ty;)*) => {$(
        impl$(<$l: Label + Serialize + DeserializeOwned>)? $model {
            /// Writes this model as a [`ModelFile`].
            pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
                ModelFile::<$labels>::new(Model::$kind(self.clone())).save(path)
            }

            /// Reads the model of a [`ModelFile`], which must be of this kind.
            pub fn load(path: impl AsRef<Path>) -> Result<Self> {
                match ModelFile::<$labels>::load(&path)?.model {
                    Model::$kind(model) => Ok(model),
                    other => Err(file_error(path.as_ref(), format!("it holds a {}, not a {}", other.kind(), $name))),
                }
            }
        }
    )*};
}

saved! {
    impl[] FittedScaler => Scaler, "scaler", AnyLabel;
    impl[] FittedCovariance => Covariance, "covariance", AnyLabel;
    impl[] FittedPca => Pca, "PCA", AnyLabel;
    impl[L] FittedPipeline<L> => Classifier, "classifier", L;
}

impl<L: Label + Serialize + DeserializeOwned> FittedClassifier<L> {
    /// Writes this model as a [`ModelFile`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        FittedPipeline::from(self.clone()).save(path)
    }

    /// Reads the classifier of a [`ModelFile`]; of a pipeline, the one that equals all its steps.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Ok(FittedPipeline::load(path)?.whole)
    }
}
