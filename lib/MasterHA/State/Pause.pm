package MasterHA::State::Pause;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use POSIX qw(strftime);

our @EXPORT_OK = qw(load_pause save_pause forget_pause is_over pause_text);

# An operator's pause: { by, reason, since, until }. It is kept on disk, so that a restart does not end it.

use constant FILE => 'pause.json';

sub load_pause ($state) {
    my $pause = $state->load(FILE) or return undef;
    return is_over($pause) ? undef : { %$pause{qw(by reason since until)} };
}

sub save_pause ( $state, $reason, $seconds ) {
    my $pause = { by => 'operator', reason => $reason, since => time, until => $seconds ? time + $seconds : undef };
    $state->save( $pause, FILE );
    return $pause;
}

sub forget_pause ($state) {
    return $state->remove(FILE);
}

sub is_over ($pause) {
    return defined $pause->{until} && time > $pause->{until};
}

sub pause_text ($pause) {
    my $end =
          defined $pause->{until} ? strftime( 'until %Y-%m-%d %H:%M:%S', localtime $pause->{until} )
        : $pause->{by} eq 'hold'  ? 'while another command runs'
        :                           'until masterha_ctl resume';
    return $end . ( length $pause->{reason} ? " ($pause->{reason})" : q{} );
}

1;
