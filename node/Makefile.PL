use v5.26;
use warnings;

use ExtUtils::MakeMaker;

# The node's commands alone, for database hosts. Only those that log in to MySQL need more than core Perl.
WriteMakefile(
    NAME             => 'MasterHA::Node',
    VERSION_FROM     => 'lib/MasterHA/Node.pm',
    ABSTRACT         => 'Binary log and relay log tools for hosts that MasterHA manages',
    LICENSE          => 'perl_5',
    MIN_PERL_VERSION => '5.026',
    EXE_FILES        => [ grep { -f && -x } glob 'bin/*' ],
    MAN3PODS         => {},
    META_MERGE       => {
        'meta-spec' => { version => 2 },
        prereqs     => { runtime => { recommends => { 'DBI' => 0, 'DBD::mysql' => 0 } } },
    },
);
