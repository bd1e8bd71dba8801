package MasterHA::Node::Fence::Servers;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use List::Util qw(any);

use MasterHA::Node::Fence::Launch      qw(launch_of program_of);
use MasterHA::Node::Fence::OptionFiles qw(is_same_file);
use MasterHA::Node::Fence::Start;
use MasterHA::Node::Process qw(all_pids can_still_act descriptors_of is_running process_identity read_proc);

our @EXPORT_OK = qw(other_servers server_pids open_files);

use constant LISTINGS => 5;

my $SERVER_NAME = qr{(?:\A|/)(?:mysqld|mariadbd)(?:-debug)?\n?\z};

# Every live mysqld but the recorded one, as { process, launch, instance => 'same' | 'other' | 'unsure' }.
# A name only makes a process worth a look. The data directory decides, and no verdict on a starting one is guessed.
sub other_servers ($identity) {
    my @servers;
    for my $pid ( server_pids( $identity->{launch}{program} ) ) {
        my $process = process_identity($pid) // next;
        next if $pid == $identity->{pid} && is_running($identity);
        my $launch = launch_of($pid);
        next if $launch && $launch->{only_prints};

        my $instance = $launch ? _instance( $identity, $process, $launch ) : 'unsure';
        push @servers, { process => $process, launch => $launch, instance => $instance } if can_still_act($process);
    }
    return @servers;
}

# A daemon forks and exits, maybe between our list and our look. Listing again finds its child.
sub server_pids ( $program = '' ) {
    my ( %seen, @found );
    for ( 1 .. LISTINGS ) {
        my @new = grep { !$seen{$_}++ } all_pids() or last;
        push @found, grep { _is_server( $_, $program ) } @new;
    }
    return @found;
}

sub open_files ($pid) {
    return grep { m{\A/} } values %{ descriptors_of($pid) // {} };
}

sub _is_server ( $pid, $program ) {
    my $path = program_of($pid);
    return $path eq $program || $path =~ $SERVER_NAME if defined $path;
    return 0                                          if $!{ENOENT};      # a kernel thread, or gone
    my $name = read_proc("$pid/comm") // return 0;
    return $name =~ $SERVER_NAME || $name eq substr( $program =~ s{.*/}{}sr, 0, 15 ) . "\n";
}

sub _instance ( $identity, $process, $launch ) {
    my ( $pid, $ours ) = ( $process->{pid}, $identity->{datadir} );
    return is_same_file( "/proc/$pid/cwd", $ours ) ? 'same' : 'other' if _has_settled($pid);

    my $datadir = eval { _datadir_option( $identity, $launch ) };
    if ( ( $datadir // '' ) =~ m{\A/} ) {
        my $root = -d "/proc/$pid/root" ? "/proc/$pid/root" : '';   # in a container, the same path is another directory
        return is_same_file( "$root$datadir", $ours ) ? 'same' : 'other';
    }
    return 'same' if defined $datadir && $datadir eq '' && _shares_built_in_datadir( $identity, $pid, $launch );

    # Two servers cannot share a data directory, so one that ran beside ours all along is another.
    my $is_older = $process->{boot_id} eq $identity->{boot_id} && $process->{start_time} < $identity->{start_time};
    return $is_older ? 'other' : 'unsure';
}

# It has moved into a data directory and opened its files there, so whatever its options say by now is of no account.
sub _has_settled ($pid) {
    my $directory = readlink("/proc/$pid/cwd") // return 0;
    return 0 if !-d "/proc/$pid/cwd/mysql";
    return any { m{\A\Q$directory\E/(?:ibdata|aria_log|mysql[./]|undo)} } open_files($pid);
}

# As written, or '' for the built-in one. Dies if the options cannot be read.
sub _datadir_option ( $identity, $launch ) {
    my ($on_command_line) = reverse grep { $_->[0] eq 'datadir' } $launch->{options}->@*;
    return $on_command_line->[1] if $on_command_line;
    die "another binary may read other files\n"
        if !defined $launch->{defaults}{'defaults-file'}
        && ( $launch->{program} // '' ) ne $identity->{launch}{program};
    return MasterHA::Node::Fence::Start->new( launch => $launch, build => $identity->{build} )->value('datadir') // '';
}

sub _shares_built_in_datadir ( $identity, $pid, $launch ) {
    my $recorded = $identity->{launch};
    return 0 if ( $launch->{program} // '' ) ne $recorded->{program};
    return 0 if !is_same_file( "/proc/$pid/root$identity->{datadir}", $identity->{datadir} );
    return ( eval { _datadir_option( $identity, $recorded ) } // 'unknown' ) eq '';
}

1;
