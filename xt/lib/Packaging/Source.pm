package Packaging::Source;
use v5.26;
use warnings;
use experimental 'signatures';

# Makefile.PL, in each way that people use one.

use Packaging::Checks qw(commands_run says succeeds);
use Packaging::Root;
use Test::Cluster::Util qw(cache_dir);
use Test::More;

my @USER     = ( as_user => 1 );
my @COMPILED = qw(libdbi-perl libdbd-mysql-perl libcpanel-json-xs-perl libsub-identify-perl);

sub installs ($release) {
    my $root = $release->unpacked_in( $release->tools );
    $root->must( <<~'END', @USER );
        git -C masterha init -q && git -C masterha add --force .
        git -C masterha -c user.name=test -c user.email=test@example.org commit -q -m test
        END
    _from_tarball( $release, $root );
    _from_git( $release, $root );
    _node_alone($release);
    return;
}

sub _from_tarball ( $release, $root ) {
    my $name = 'MasterHA-' . $release->version;
    succeeds $root, 'make dist, in a tree that has been built and littered', <<~'END', @USER;
        git clone -q masterha littered && cd littered
        (cd node && perl Makefile.PL && make)
        touch app1.cnf lib/MasterHA.pm.bak
        perl Makefile.PL && make && make dist
        END
    my @packed = $root->must( "tar -tf littered/$name.tar.gz", @USER ) =~ m{^\Q$name\E/(.*[^/\n])$}mg;
    my @wanted = ( qw(MANIFEST META.json META.yml), grep { !m{\A[.]ci/|[.]gitignore\z} } $release->files );
    is join( "\n", sort grep { !/[.]gitignore\z/ } @packed ), join( "\n", sort @wanted ),
        'it packs the source, and no litter';

    says $root, 'the tarball passes its tests with no root and no network',
        "tar -xf littered/$name.tar.gz && cd $name && perl Makefile.PL && make && make test", qr/^Result: PASS$/m,
        @USER;
    succeeds $root, 'make install', "cd ~dba/$name && make install";
    _works( $release, $root, 'in /usr/local', q{} );
    $root->must('rm -r /usr/local/bin/* /usr/local/share/perl');
    return;
}

sub _from_git ( $release, $root ) {
    succeeds $root, 'a clone installs with INSTALL_BASE',
        'git clone -q masterha clone && cd clone && perl Makefile.PL INSTALL_BASE=~/base && make install', @USER;
    says $root, 'and git ignores what was built', 'cd clone && git status --short && cd && rm -rf clone', q{}, @USER;
    _works( $release, $root, 'under INSTALL_BASE', _environment('base') );

    succeeds $root, 'cpanm tests and installs from a git URL',
        'mv masterha masterha.git && cpanm --verbose --local-lib ~/cpanm "file://$HOME/masterha.git"', @USER;
    _works( $release, $root, 'where cpanm put them', _environment('cpanm') );
    return;
}

sub _environment ($base) { return "export PATH=~/$base/bin:\$PATH PERL5LIB=~/$base/lib/perl5" }

sub _works ( $release, $root, $where, $setup ) {
    commands_run $root, "the commands run $where", $setup, $release->version, $release->commands;
    says $root, 'with the Perl that installed them', "$setup\nhead -1 \$(command -v masterha_manager)",
        "#!/usr/bin/perl\n", @USER;
    says $root, 'and the manager finds the code that it sends to hosts',
        "$setup\nperl -MMasterHA::Host::NodeCode=node_code -e 'print node_code' | grep -ac 'package MasterHA::Node[A-Za-z:]*;'",
        scalar( () = $release->files('node/lib') ) . "\n", @USER;
    return;
}

# On a host with Perl and make, and not one other module.
sub _node_alone ($release) {
    my $root = $release->unpacked_in( Packaging::Root->minimal->with_packages(qw(make perl)) );
    my $name = 'MasterHA-Node-' . $release->version;
    says $root, "the node's own tarball builds and passes its tests", <<~"END", qr/^Result: PASS$/m, @USER;
        (cd masterha/node && perl Makefile.PL && make dist)
        tar -xf masterha/node/$name.tar.gz && cd $name && test -s LICENSE
        perl Makefile.PL && make && make test
        END
    succeeds $root, 'node/ installs with INSTALL_BASE',
        'cd masterha/node && perl Makefile.PL INSTALL_BASE=~/base && make install && cd && rm -r masterha', @USER;
    commands_run $root, 'its commands run there', _environment('base'), $release->version, $release->node_commands;
    succeeds $root, 'make install', "cd ~dba/$name && make install";
    commands_run $root, 'its commands run in /usr/local', q{}, $release->version, $release->node_commands;
    return;
}

# The old Perl borrows Debian's pure-Perl modules. The others are compiled for it from their releases, with gcc in the
# place of the compiler that it was built with.
sub passes_on_old_perl ($release) {
    my $perl = cache_dir() . '/perl-5.26.2';
    die "There is no $perl: run t/setup\n" if !-x "$perl/bin/perl";
    my $with_sources = $release->builder->prepared_by( <<~"END" );
        sed -n 's/^deb /deb-src /p' /etc/apt/sources.list >/etc/apt/sources.list.d/sources.list
        apt-get -q update && apt-get -q install -y --no-install-recommends libdevel-checklib-perl libmariadb-dev-compat
        cd /usr/src && apt-get -q source --tar-only @COMPILED
        END
    my $root  = $release->unpacked_in( $with_sources, '/old-perl' => $perl );
    my $paths = "export PATH='$perl/bin':\$PATH PERL5LIB=/usr/share/perl5";
    $root->must( <<~"END" );
        mkdir -p '$perl' && cp -a /old-perl/. '$perl' && cd '$perl'
        dir='$perl'; while [ "\$dir" != / ]; do dir=\$(dirname "\$dir"); chmod a+x "\$dir"; done
        ln -s /usr/bin/gcc bin/x86_64-conda-linux-gnu-gcc
        mkdir -p x86_64-conda-linux-gnu && ln -s / x86_64-conda-linux-gnu/sysroot
        ln -s /usr/include/locale.h /usr/include/xlocale.h    # glibc has merged the two
        for package in @COMPILED; do
            cd "\$(mktemp -d)" && tar --strip-components=1 -xf /usr/src/\${package}_*.orig.tar.?z
            ($paths; perl Makefile.PL OPTIMIZE=-O0 </dev/null && make install)
        done
        END
    my $setup = "$paths\ncd masterha";
    says $root, 'the Perl is 5.26', "$setup\nperl -e 'print \$^V'", 'v5.26.2', @USER;

    my @files = grep { m{[.]pm\z|(?:\A|/)bin/} || $release->text($_) =~ /\A#!.*perl/ }
        $release->files(qw(bin lib node/bin node/lib samples));
    says $root, 'every module, command and sample compiles without a warning', <<~"END", q{}, @USER;
        $setup
        for file in @files; do
            case \$file in *.pm) set -- -e "require q{\${file#*lib/}}" ;; *) set -- -c \$file ;; esac
            perl -Ilib -Inode/lib "\$@" 2>&1 | grep -v -E ' syntax OK\$|^(BEGIN|Compilation) failed' || true
        done | sort -u
        END
    says $root, 'the unit tests pass', "$setup\nperl Makefile.PL && make test", qr/^Result: PASS$/m, @USER;
    return;
}

1;
