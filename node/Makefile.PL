use v5.26;
use warnings;

use ExtUtils::MakeMaker;

# The node's commands alone, for database hosts. Only those that log in to MySQL need more than core Perl.
WriteMakefile(
    NAME             => 'MasterHA::Node',
    VERSION_FROM     => 'lib/MasterHA/Node.pm',
    ABSTRACT         => 'Binary log and relay log tools for hosts that MasterHA manages',
    AUTHOR           => 'MasterHA developers <masterha@example.org>',
    LICENSE          => 'perl_5',
    MIN_PERL_VERSION => '5.026',
    EXE_FILES        => [ grep { -f && !/[.~]/ } glob 'bin/*' ],
    MAN3PODS         => {},
    META_MERGE       => {
        'meta-spec' => { version => 2 },
        prereqs     => { runtime => { recommends => { 'DBI' => 0, 'DBD::mysql' => 0 } } },
    },
    dist =>
        { TARFLAGS => '--owner=0 --group=0 -cf', PREOP => -e 'LICENSE' ? '$(NOOP)' : '$(CP) ../LICENSE $(DISTVNAME)' },
    realclean => { FILES => 'MANIFEST' },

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
