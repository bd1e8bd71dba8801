package Test::Faults::Diary;
use v5.26;
use Moo;
use experimental 'signatures';

# What happened in one round, and when: what the run did, and what the manager's log announced. Test::Faults::Judge
# describes the lists.

use Test::Cluster::Util qw(now);
use Test::Faults::Logs;

has stage                                                    => ( is => 'ro',  required => 1 );
has began_at                                                 => ( is => 'ro',  default  => sub { now() } );
has [qw(lines troubles failovers promotions stops statuses)] => ( is => 'ro',  default  => sub { [] } );
has [qw(counts _begun _running _attempts)]                   => ( is => 'ro',  default  => sub { {} } );
has log                                                      => ( is => 'rwp', default  => q{} );
has alarmed_at                                               => ( is => 'rwp', default  => 0 );
has [qw(_log_file _report)]                                  => ( is => 'rw' );
has _unread                                                  => ( is => 'rw', default => q{} );

sub BUILD ( $self, $ ) {
    my $path = $self->stage->cluster->log_file;
    open my $file, '<:raw', $path or die "Cannot read $path: $!\n";
    sysseek $file, 0, 2;
    return $self->_log_file($file);
}

sub note ( $self, $text ) { return push $self->lines->@*, sprintf '%7.3f %s', now() - $self->began_at, $text }

sub count ( $self, $what, $amount = 1 ) { return $self->counts->{$what} += $amount }

# Returns what ends it.
sub trouble ( $self, $kind, @servers ) {
    my @troubles = map { +{ kind => $kind, server => $_, from => now(), until => 9**9**9 } } @servers;
    push $self->troubles->@*, @troubles;
    return sub () { $_->{until} = now() for @troubles };
}

sub had_trouble ( $self, $kind, $server = undef ) {
    return scalar grep { $_->{kind} eq $kind && $_->{server} eq ( $server // $_->{server} ) } $self->troubles->@*;
}

sub stopped ( $self, $server, $how ) {
    $self->note("$server: $how");
    return push $self->stops->@*, { server => $server, how => $how, time => now() };
}

# A new master is not monitored at once.
sub promoted ( $self, $server ) {
    $self->trouble( unwatched => $server )->();
    return push $self->promotions->@*, $server;
}

# Operations are failover, rejoin, switchover and rebuild.
sub begin ( $self, $operation ) {
    $self->_running->{$operation} = 1;
    return $self->_begun->{$operation} //= now();
}

sub end        ( $self, $operation ) { return delete $self->_running->{$operation} }
sub is_running ( $self, $operation ) { return $self->_running->{$operation} }
sub start_of   ( $self, $operation ) { return $self->_begun->{$operation} }

sub read_log ($self) {
    my $text = $self->_unread;
    1 while sysread $self->_log_file, $text, 65_536, length $text;
    my ( $lines, $rest ) = $text =~ /\A(.*\n|)(.*)\z/s;
    $self->_unread($rest);
    $self->_set_log( $self->log . $lines ) if length $lines;
    $self->_take_in($_) for split /\n/, $lines;
    return;
}

sub _take_in ( $self, $line ) {
    $self->note( '    ' . $line =~ s/\A\w{3} \w{3} [\d :]+ - //r ) if length $line;
    $self->_set_alarmed_at( now() ) if $line =~ /ALARM:/;
    $self->end('rejoin')            if $line =~ /Master is down!|Standing aside/;
    return $self->_note_death($1)   if $line =~ /Master is down! (\w+)/;
    return $self->begin('rejoin')   if $line =~ /Trying to rejoin/;
    return $self->end('rejoin')     if $line =~ /not rejoined|failed [(]rejoin|MasterHA \S+ is starting/;
    return $self->end('rejoin') && $self->count('rejoins by the daemon') if $line =~ /has rejoined/;

    return $self->_report( { old => $1 } ) if $line =~ /\AMaster (\w+)\S* is down!/;
    my $report = $self->_report or return;
    $report->{is_fenced} = $1 eq 'yes' if $line =~ /\Afenced: (\w+)/;
    $report->{verdict}   = $1          if $line =~ /\Aloss verdict: (.*?) [(]/;
    $report->{new}       = $1          if $line =~ /\ASelected (\w+)\S* as a new master/;
    return $line =~ /\A(?:Master failover to|Got Error)/ && $self->_note_report($report);
}

sub _note_death ( $self, $server ) {
    my %logs = map { $_->name => Test::Faults::Logs->new( machine => $_ ) } $self->stage->machines;
    $self->_attempts->{$server} = { from => now(), logs => \%logs };
    $self->begin('failover');
    return $self->stopped( $server, 'declared dead' );
}

# A failover that is resumed reports again.
sub _note_report ( $self, $report ) {
    $self->_report(undef);
    $self->end('failover');
    return $self->count('failovers refused or given up') if !$report->{verdict};
    my $attempt = delete $self->_attempts->{ $report->{old} };
    return if !$attempt && grep { $_->{old} eq $report->{old} } $self->failovers->@*;
    $self->count($_) for 'failovers', "failovers with '$report->{verdict}'";
    $self->promoted( $report->{new} );
    return push $self->failovers->@*, { from => now(), logs => {}, ( $attempt // {} )->%*, %$report, until => now() };
}

1;
