package MasterHA::Node::Rebuild::Program;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use POSIX ();

use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Node::Spawn qw(spawn_program);

# A program that may run for hours. It is ended when this object goes, as it does once the manager has gone: a backup
# that nobody wants must not keep its locks on the donor.

use constant { TICK_SECONDS => 0.05, READ_BYTES => 4096, SHOWN_LINES => 3 };

# %options: stdin, stdout; and fails_with, a pattern for output that means failure whatever the exit code.
sub start ( $class, $command, %options ) {
    open my $said,    '+>>', undef       or die "cannot make a temporary file: $!\n";    ## no critic (RequireBriefOpen)
    open my $nothing, '<',   '/dev/null' or die "cannot open /dev/null: $!\n";           ## no critic (RequireBriefOpen)
    local %ENV = %ENV{ grep { !/\A(?:MYSQL|MARIADB)_/ } keys %ENV };
    my @streams = ( $options{stdin} // $nothing, $options{stdout} // $said, $said );
    my $pid     = spawn_program( $command, leads => 'group', streams => \@streams ) // die "cannot fork: $!\n";
    return bless { pid => $pid, name => $command->[0] =~ s{.*/}{}r, said => $said, %options{fails_with} }, $class;
}

# Each sign of life also shows whether anyone still listens.
sub wait ( $self, $channel ) {
    local $? = 0;
    $channel->progress until wait_until( TICK_SECONDS, sub () { waitpid $self->{pid}, POSIX::WNOHANG } );
    $self->{status} = $?;
    return $self;
}

sub finish ( $self, $channel ) {
    my $complaint = $self->wait($channel)->complaint // return {};
    die "$complaint\n";
}

# Undef if it has succeeded.
sub complaint ($self) {
    my ( $status, $said, $fails_with ) = $self->@{qw(status said fails_with)};
    my $size = -s $said || 0;
    sysseek $said, $size > READ_BYTES ? $size - READ_BYTES : 0, 0;
    sysread $said, my ($text), READ_BYTES;
    return undef if !$status && !( $fails_with && $text =~ $fails_with );
    my @lines = grep { /\S/ } map { s/\A\[[0-9]+\] [0-9: -]+//r =~ tr/\x00-\x1f/ /r } split /\n/, $text;
    splice @lines, 0, -(SHOWN_LINES) if @lines > SHOWN_LINES;
    my $ending =
         !$status       ? 'has failed'
        : $status & 127 ? 'was killed by signal ' . ( $status & 127 )
        :                 'exited with ' . ( $status >> 8 );
    return "$self->{name} $ending" . ( @lines ? ": @lines" : q{} );
}

sub DESTROY ($self) {
    return if defined $self->{status};
    local ( $?, $! ) = ( 0, 0 );
    kill KILL => -$self->{pid};
    waitpid $self->{pid}, 0;
    return;
}

1;
