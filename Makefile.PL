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

# Either driver will do, and DBD::mysql 5 cannot be built with MariaDB's client library.
my $driver = eval { require DBD::MariaDB; 1 } ? 'DBD::MariaDB' : 'DBD::mysql';

WriteMakefile(
    NAME             => 'MasterHA',
    VERSION_FROM     => 'lib/MasterHA.pm',
    ABSTRACT         => 'Master failover for MySQL and MariaDB replication',
    AUTHOR           => 'MasterHA developers <masterha@example.org>',
    LICENSE          => 'perl_5',
    MIN_PERL_VERSION => '5.026',
    NORECURS         => 1,
    PM               => \%modules,
    EXE_FILES        => [ grep { -f && !/[.~]/ } glob 'bin/* node/bin/*' ],
    MAN3PODS         => {},
    PREREQ_PM        => {
        $driver                 => 0,
        'Config::Tiny'          => 0,
        'Cpanel::JSON::XS'      => 0,
        'DBI'                   => 0,
        'File::BOM'             => 0,
        'Import::Into'          => 0,
        'Log::Dispatch'         => 0,
        'Moo'                   => '2.003',
        'Parallel::ForkManager' => 0,
        'Text::Levenshtein'     => 0,
        'Type::Tiny'            => '1.004',
    },
    META_MERGE => {
        'meta-spec' => { version => 2 },
        prereqs     => { runtime => { recommends => { 'Mojolicious' => '8.42' } } },
    },
    test      => { TESTS    => 't/unit/*.t node/t/*.t' },
    dist      => { TARFLAGS => '--owner=0 --group=0 -cf' },
    realclean => { FILES    => 'MANIFEST' },

    # An installed command keeps to the Perl that has its modules. MakeMaker's own fix leaves "env perl" as it is.
    macro => { FIXIN => q{$(NOECHO) $(PERLRUN) -pi -e 's{^#!.*}{#!$$^X} if $$. == 1'} =~ s/#/\\#/gr },
);

# MANIFEST is made anew for each tarball, from MANIFEST.SKIP.
sub MY::postamble {
    return <<~"END";
        create_distdir : new_manifest

        new_manifest :
        \t\$(RM_F) MANIFEST
        \t\$(PERLRUN) -MExtUtils::Manifest=mkmanifest -e '\$\$ExtUtils::Manifest::Verbose = 0; mkmanifest'
        END
}
