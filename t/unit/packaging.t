use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";

use Config;
use File::Find qw(find);
use List::Util qw(uniq);
use MasterHA;
use MasterHA::Node;
use Module::CoreList;
use Test::Cluster::Util qw(cache_dir);
use Test::Files         qw(checkout read_file run_program scratch write_file);
use Test::More;

# What can drift from the code between two runs of xt/packaging.

my ( $makefile, $control, $spec ) = map { read_file( checkout($_) ) } qw(Makefile.PL debian/control rpm/masterha.spec);

subtest 'one version' => sub {
    is $MasterHA::Node::VERSION, $MasterHA::VERSION, 'the node';
    like read_file( checkout('debian/changelog') ), qr/\Amasterha \(\Q$MasterHA::VERSION\E\)/, 'debian/changelog';
    like $spec,                                     qr/^Version: +\Q$MasterHA::VERSION\E$/m,   'rpm/masterha.spec';
};

subtest 'every dependency is declared' => sub {
    my %distribution = ( 'Log::Dispatch::Code' => 'Log::Dispatch', 'Moo::Role' => 'Moo', 'Sub::Defer' => 'Moo' );
    my ($depends) = $control =~ /^Package: masterha-manager\n.*?^Depends:(.*?)^(?=\S)/ms;
    for my $module ( grep { !Module::CoreList::is_core( $_, undef, '5.026' ) } modules(qr/ *(?:use|require)/) ) {
        my $name = $module =~ /\ATypes?::/ ? 'Type::Tiny' : $distribution{$module} // $module;
        like $makefile, qr/'$name' +=>/, "$module in Makefile.PL";
        my $package = 'lib' . lc( $name =~ s/::/-/gr ) . '-perl';
        like $depends, qr/ $package\b/, "$module in debian/control";
    }
    like $spec, qr/^Requires: +perl\($_\)$/m, "$_, which rpm cannot find by itself, in its spec"
        for modules(qr/ +require/);
};

# That Perl borrows this one's pure-Perl modules. The compiled ones get stand-ins.
subtest 'every module loads on Perl 5.26' => sub {
    my $perl = cache_dir() . '/perl-5.26.2/bin/perl';
    plan skip_all => 't/setup has not installed it'                 if !-x $perl;
    plan skip_all => 'the modules to lend it are not the system\'s' if !-e "$Config{vendorlib}/Mojolicious.pm";

    my @modules;
    find( { no_chdir => 1, wanted => sub (@) { push @modules, m{.*/lib/(.+[.]pm)\z} } }, checkout('lib') );
    my $load = <<~'END';
        push @INC, shift;
        $INC{$_} = 1 for qw(DBI.pm Cpanel/JSON/XS.pm);
        sub Cpanel::JSON::XS::AUTOLOAD { shift }
        eval { require } or print $@ =~ /\A(?!Attempt to reload)(.+\n)/ for @ARGV;
        END
    delete local $ENV{PERL5LIB};
    my $run = run_program( q{}, $perl, ( map { '-I' . checkout($_) } qw(lib node/lib) ),
        '-e', $load, $Config{vendorlib}, sort @modules );
    is "$run->{exit} $run->{out}$run->{err}", '0 ', 'without an error or a warning';
};

subtest 'completion' => sub {
    my $run = run_program( q{}, $^X, checkout('samples/completion/generate'), scratch('completion') );
    is "$run->{exit} $run->{err}", '0 ', 'it is generated';

    local $ENV{MASTERHA_CONF} = scratch('completion');
    write_file( scratch('completion/shop.cnf'),  "[server1]\nhostname=db1\n[server2]\nhostname = db2\n" );
    write_file( scratch('completion/purge.cnf'), "[client]\n" );
    my %cases = (
        'masterha_manager --ignore_l'                => '--ignore_last_failover',
        'masterha_manager --conf=a --glo'            => '--global_conf=',
        'masterha_master_switch --master_state='     => 'alive dead',
        'masterha_master_switch --dead_master_h'     => '--dead_master_host=',
        'masterha_master_switch --orig_master_is_n'  => '--orig_master_is_new_slave',
        'masterha_check_repl --format=j'             => 'json',
        'masterha_check_repl --conf=/et'             => q{},
        'masterha_ctl switchover --y'                => '--yes',
        'masterha_ctl status --y'                    => q{},
        'masterha_ctl --format=json status '         => 'shop',
        'masterha_ctl switchover shop d'             => 'db1 db2',
        'masterha_ctl pau'                           => 'pause',
        'purge_relay_logs --dis'                     => '--disable_relay_log_purge',
        'purge_relay_logs --password=$(echo ran>&2)' => q{},
    );
    is complete($_), $cases{$_}, $_ for sort keys %cases;

    for my $unit ( glob '"' . checkout('samples/systemd') . '/*.service"' ) {
        my ( $command, @flags ) = split q{ }, ( read_file($unit) =~ m{^ExecStart=/usr/bin/(.+)}m )[0];
        my %known = map { $_ => 1 } split q{ }, complete("$command --");
        is_deeply [ grep { !$known{s/=\K.*//r} } @flags ], [], 'the command knows the flags of ' . $unit =~ s{.*/}{}r;
    }
};

done_testing;

# Other people's modules that the product loads with this keyword. Mojolicious is optional.
sub modules ($keyword) {
    my @modules;
    my $read = sub (@) {
        return if !-f;
        push @modules, read_file($_) =~ s/^__END__\n.*//msr =~ /^$keyword +([A-Z][\w:]*)[ ;]/mg;
    };
    find( { wanted => $read, no_chdir => 1 }, map { checkout($_) } qw(bin lib node/bin node/lib) );
    return grep { !/\A(?:MasterHA|MHA::|Mojo)/ } uniq sort @modules;
}

sub complete ($line) {
    my ($command) = split q{ }, $line;
    my $script    = '. "$1"; COMP_WORDBREAKS=" =" COMP_LINE=$2 COMP_POINT=${#2} "_$3"; printf %s "${COMPREPLY[*]}"';
    my $run       = run_program( q{}, 'bash', '-c', $script, 'bash', scratch("completion/$command"), $line, $command );
    return $run->{out} . $run->{err};
}
