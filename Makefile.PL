use v5.26;
use warnings;

use ExtUtils::MakeMaker;
use File::Find qw(find);

# The manager sends the node's modules to each host, and installs the node's commands too.
my %modules;
for my $root (qw(lib node/lib)) {
    my $add = sub { $modules{$_} = '$(INST_LIB)' . substr $_, length $root if /\.pm\z/ };
    find( { wanted => $add, no_chdir => 1 }, $root );
}

WriteMakefile(
    NAME             => 'MasterHA',
    VERSION_FROM     => 'lib/MasterHA.pm',
    ABSTRACT         => 'Master failover for MySQL and MariaDB replication',
    LICENSE          => 'perl_5',
    MIN_PERL_VERSION => '5.026',
    NORECURS         => 1,
    PM               => \%modules,
    EXE_FILES        => [ grep { -f && -x } glob 'bin/* node/bin/*' ],
    MAN3PODS         => {},
    PREREQ_PM        => {
        'Config::Tiny'  => 0,
        'DBD::mysql'    => 0,
        'DBI'           => 0,
        'Import::Into'  => 0,
        'Log::Dispatch' => 0,
        'Moo'           => '2.003',
        'Type::Tiny'    => '1.004',
    },
    META_MERGE => {
        'meta-spec' => { version => 2 },
        prereqs     => { runtime => { recommends => { 'DBD::MariaDB' => 0 } } },
    },
    test => { TESTS => 't/unit/*.t' },
);
