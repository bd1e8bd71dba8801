package MasterHA::Node::Replay::Program;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node::Clock qw(now seconds_left);
use MasterHA::Node::Spawn qw(spawn_program);
use POSIX                 ();

use constant KEPT_BYTES => 8192;

# The errors in which a server quotes only names, never values.
my %QUOTES_NAMES = map { $_ => 1 } 1007, 1008, 1032, 1044, 1045, 1046, 1049, 1050, 1051, 1054, 1060, 1061, 1091, 1114,
    1130, 1142, 1146, 1153, 1193, 1227, 1290, 2002, 2003, 2005, 2006, 2013, 2026, 2059, 2061;

# A child process, and the end of what it wrote to stderr. Without `stdout`, that goes to `output`.
sub start ( $class, $command, %how ) {
    pipe my $errors, my $stderr or die "cannot make a pipe: $!\n";
    my ( $output, $stdout ) = ( undef, $how{stdout} );
    $stdout or pipe $output, $stdout or die "cannot make a pipe: $!\n";
    my $stdin = $how{stdin};
    $stdin or open $stdin, '<', '/dev/null' or die "cannot open /dev/null: $!\n";

    my $pid = spawn_program( $command, streams => [ $stdin, $stdout, $stderr ], inherits => 1 )
        // die "cannot fork: $!\n";
    my %self = ( pid => $pid, path => $command->[0], errors => $errors, output => $output, said => q{} );
    return bless { %self, password => $how{password} }, $class;
}

sub has_ended ($self) { return defined $self->{status} }
sub failed    ($self) { return !!$self->{status} }
sub errors    ($self) { return $self->{errors} }

sub lost_its_reader ($self) {
    return $self->{status} == POSIX::SIGPIPE;
}

# Call when `errors` is readable. Its end is the program's.
sub listen ($self) {
    my $read = sysread $self->{errors}, $self->{said}, KEPT_BYTES, length $self->{said};
    substr $self->{said}, 0, -KEPT_BYTES, q{} if length $self->{said} > KEPT_BYTES;
    $self->_reap if !$read && ( defined $read || !$!{EINTR} );
    return;
}

sub stop ($self) {
    return if $self->has_ended;
    kill KILL => $self->{pid};
    $self->_reap;
    return;
}

sub output ( $self, $seconds ) {
    my ( $deadline, $output ) = ( now() + $seconds, q{} );
    while ( my @open = grep { defined } $self->{output}, $self->has_ended ? () : $self->{errors} ) {
        my $readable = q{};
        vec( $readable, fileno $_, 1 ) = 1 for @open;
        my $ready = select $readable, undef, undef, seconds_left($deadline);
        next if $ready < 0;
        if ( !$ready ) {
            $self->stop;
            die "$self->{path} did not answer in $seconds s\n";
        }
        if ( !$self->has_ended && vec $readable, fileno $self->{errors}, 1 ) { $self->listen }
        else { sysread $self->{output}, $output, 65_536, length $output or undef $self->{output} }
    }
    die $self->complaint . "\n" if $self->failed;
    return $output;
}

sub complaint ($self) {
    my $status = $self->{status};
    my $ending = $status & 127 ? 'was killed by signal ' . ( $status & 127 ) : 'exited with ' . ( $status >> 8 );
    return join ': ', "$self->{path} $ending", $self->_own_words || ();
}

# Clients echo the statement that failed, and servers quote values: both are the users' data.
sub _own_words ($self) {
    my $said = $self->{said} =~ s/\A.*^-{14}\n//msr;
    if ( my ( $head, $code, $text ) = $said =~ /^(ERROR (\d+) \(\w+\)[^:\n]*: )(.*)/ms ) {
        $text =~ s/['"].*?(' for (?:key|column) '[\w.]+'|' at line \d+|\z).*/"'..." . ( $1 || "'" )/se
            if !$QUOTES_NAMES{$code};
        $said = $head . $text =~ s/\n.*//sr;
    }
    else {
        my $name = $self->{path} =~ s{.*/}{}r;
        $said = join q{ }, grep { /\A(?:ERROR\b|cannot run |\Q$self->{path}\E:|\Q$name\E:)/ } split /\n/, $said;
    }
    $said =~ s/\Q$self->{password}\E/.../g if length $self->{password};
    return substr $said =~ tr/\x00-\x1F/ /r, 0, 1000;
}

sub _reap ($self) {
    waitpid $self->{pid}, 0;
    $self->{status} = $?;
    return;
}

1;
